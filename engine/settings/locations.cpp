#include "engine/settings/locations.h"

#include <unistd.h>

#include <cerrno>
#include <optional>
#include <string_view>

#include "engine/base/unix_socket.h"

namespace strata::settings {
namespace {

namespace fs = std::filesystem;

// The XDG specification has a relative path ignored.
std::optional<fs::path> folder_in(const Environment& environment, std::string_view variable) {
  const auto found = environment.variables.find(variable);
  if (found == environment.variables.end() || !found->second.starts_with('/')) return std::nullopt;
  return found->second;
}

struct Convention {
  const char* systemd_variable;
  const char* xdg_variable;
  const char* in_home;
  const char* system;
};

fs::path own_folder(const Environment& environment, const Convention& convention) {
  if (const auto units = folder_in(environment, convention.systemd_variable)) {
    return units->native().substr(0, units->native().find(':'));  // A unit may list several.
  }
  if (!environment.root) {
    if (const auto base = folder_in(environment, convention.xdg_variable)) return *base / "strata";
    if (const auto home = folder_in(environment, "HOME")) return *home / convention.in_home / "strata";
  }
  return fs::path(convention.system) / "strata";
}

// Missing, or left behind by a daemon that was killed.
bool is_dead(const fs::path& socket) {
  return ::access(socket.c_str(), F_OK) != 0 || probe_socket(socket) == ECONNREFUSED;
}

}  // namespace

Environment Environment::of_this_process() {
  Environment environment{.root = ::geteuid() == 0};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      environment.variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

fs::path default_socket(const Environment& environment) {
  const auto runtime = environment.root ? std::nullopt : folder_in(environment, "XDG_RUNTIME_DIR");
  return runtime.value_or("/run") / "strata/strata.sock";
}

fs::path find_socket(const Environment& environment, const fs::path& system) {
  const fs::path own = default_socket(environment);
  const bool has_choice = own != system && ::access(system.c_str(), F_OK) == 0;
  return has_choice && is_dead(own) ? system : own;
}

fs::path default_state_dir(const Environment& environment) {
  return own_folder(environment, {"STATE_DIRECTORY", "XDG_STATE_HOME", ".local/state", "/var/lib"});
}

fs::path default_models_dir(const Environment& environment) {
  if (const auto data = folder_in(environment, "XDG_DATA_HOME")) return *data / "strata/models";
  if (const auto home = folder_in(environment, "HOME")) return *home / ".local/share/strata/models";
  return "/var/lib/strata/models";
}

fs::path chat_history_file(const Environment& environment) {
  constexpr std::string_view kFile = "strata/chat-history.json";
  if (const auto state = folder_in(environment, "XDG_STATE_HOME")) return *state / kFile;
  if (const auto home = folder_in(environment, "HOME")) return *home / ".local/state" / kFile;
  return {};
}

fs::path default_config(const Environment& environment) {
  return own_folder(environment, {"CONFIGURATION_DIRECTORY", "XDG_CONFIG_HOME", ".config", "/etc"}) /
         "strata.toml";
}

}  // namespace strata::settings
