// The library, and which of its files are in use: as the running daemon has it, or else as one would that
// were started here.
#pragma once

#include <filesystem>
#include <string>

#include "ctl/client.h"

namespace strata::ctl {

struct LibraryState {
  bool daemon_runs = false;
  std::filesystem::path folder;
  // Files, each of which may be empty or lie outside the folder.
  std::filesystem::path default_model;
  std::filesystem::path loaded_model;
  std::filesystem::path draft_model;  // These two are the settings.
  std::filesystem::path mmproj;
};

// `folder` is the user's choice, or empty.
LibraryState find_library_state(const Client& daemon, const std::string& folder);

// Whether both exist and are one file, by whatever links.
bool same_file(const std::filesystem::path& one, const std::filesystem::path& other);

}  // namespace strata::ctl
