// `stratactl pull`: makes a hub's model a file on this machine, and prints its path.
//
// A model that is there already, and whole, is used without asking the hub, unless a revision is named. Any
// other has its headers checked first. A vision tower, and a draft layer that is a file of its own, come with
// a model that is downloaded.
#pragma once

#include <string>
#include <vector>

#include "ctl/client.h"

namespace strata::ctl {

struct PullOptions {
  std::string model;     // OWNER/REPOSITORY[:QUANTISATION], or a URL
  std::string folder;    // Empty for models-dir.
  std::string revision;  // A branch, tag or commit.
  std::string draft;     // Where the draft layer is, written like `model`. Empty for the model's repository.
  bool no_draft = false;
  bool mmproj = false;  // asks the hub for it, even if the model is here
  bool no_mmproj = false;
  bool no_check = false;
  bool dry_run = false;
  int retries = 10;  // Their waits add up to five minutes.
};

struct Pulled {
  std::vector<std::string> files;
  std::string draft;   // empty without a separate draft layer
  std::string mmproj;  // empty without a vision tower
};

// The daemon, if one runs, is asked only for its memory budgets.
Pulled pull_files(const Client& daemon, const PullOptions& options);

void pull(const Client& daemon, const PullOptions& options, bool as_json);

}  // namespace strata::ctl
