#include "ctl/library/state.h"

#include "engine/settings/library.h"
#include "engine/settings/live_settings.h"
#include "engine/settings/local.h"

namespace strata::ctl {
namespace {

namespace fs = std::filesystem;

// The file that the setting `model` means to a process that works in `base`.
fs::path default_file(const std::string& model, const fs::path& base, const fs::path& folder) {
  std::error_code ignored;
  if (model.empty()) return {};
  if (fs::is_regular_file(base / model, ignored)) return base / model;
  try {
    const settings::Library library(folder);
    const settings::LibraryModel* named = library.named(model);
    return named != nullptr ? named->path() : fs::path();
  } catch (const Error&) {
    return {};  // The name fits several models.
  }
}

LibraryState of_daemon(const Client& daemon) {
  const json::Document status = daemon.status();
  const json::Document answer = daemon.ask("/control/settings");
  const auto value = [&](std::string_view name) {
    return std::string(answer.root()["settings"][name]["value"].text_or(""));
  };
  std::error_code hidden;
  const fs::path base = fs::read_symlink(fmt::format("/proc/{}/cwd", status.root()["pid"].integer()), hidden);
  LibraryState state{.daemon_runs = true, .folder = base / value("models-dir")};
  state.default_model = default_file(value("model"), base, state.folder);
  if (status.root()["state"].text() != "unloaded")
    state.loaded_model = status.root()["model"]["path"].text_or("");
  if (!value("draft-model").empty()) state.draft_model = base / value("draft-model");
  if (!value("mmproj").empty()) state.mmproj = base / value("mmproj");
  return state;
}

LibraryState without_daemon() {
  const settings::Settings local = settings::local_settings();
  const settings::SettingValues stored = settings::stored_run_time_values(local.state_dir);
  const std::string model = stored.contains("model") ? stored.at("model") : local.model.native();
  return {.folder = local.models_dir,
          .default_model = default_file(model, {}, local.models_dir),
          .draft_model = local.backend.draft_model,
          .mmproj = local.mmproj.value_or("")};
}

}  // namespace

LibraryState find_library_state(const Client& daemon, const std::string& folder) {
  LibraryState state = daemon.is_listening() ? of_daemon(daemon) : without_daemon();
  state.folder = (fs::absolute(folder.empty() ? state.folder : fs::path(folder)) / "").parent_path();
  return state;
}

bool same_file(const fs::path& one, const fs::path& other) {
  std::error_code missing;
  return fs::equivalent(one, other, missing);
}

}  // namespace strata::ctl
