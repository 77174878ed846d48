// `stratactl pull`: makes a hub's model a file on this machine, and prints its path.
//
// A model that is there already is used without asking the hub, unless a revision is named.
#pragma once

#include <string>

namespace strata::ctl {

struct PullOptions {
  std::string model;     // OWNER/REPOSITORY[:QUANTISATION]
  std::string folder;    // Empty for the user's data folder.
  std::string revision;  // A branch, tag or commit.
};

void pull(const PullOptions& options, bool as_json);

}  // namespace strata::ctl
