// Where the daemon's files are unless a setting says otherwise: the XDG folders for a user, the
// system's for root, and whatever systemd made for the unit.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

namespace strata::settings {

// What a process inherits. Tests make their own.
struct Environment {
  std::map<std::string, std::string, std::less<>> variables;  // An empty one counts as unset.
  bool root = false;

  static Environment of_this_process();
};

// $XDG_RUNTIME_DIR/strata/strata.sock; for root or without that variable, /run/strata/strata.sock.
std::filesystem::path default_socket(const Environment& environment = Environment::of_this_process());

// For a client: the default socket, unless nothing listens there and the system's exists. To tell, it may
// connect to the default one, which starts a socket-activated daemon.
std::filesystem::path find_socket(const Environment& environment = Environment::of_this_process(),
                                  const std::filesystem::path& system = default_socket(Environment{}));

// $STATE_DIRECTORY, $XDG_STATE_HOME/strata, ~/.local/state/strata or /var/lib/strata.
std::filesystem::path default_state_dir(const Environment& environment);

// $XDG_DATA_HOME/strata/models or ~/.local/share/strata/models, for root too; or else /var/lib/strata/models.
std::filesystem::path default_models_dir(const Environment& environment);

// chat-history.json in $XDG_STATE_HOME/strata or ~/.local/state/strata, for root too; or else empty.
std::filesystem::path chat_history_file(const Environment& environment = Environment::of_this_process());

// strata.toml in $CONFIGURATION_DIRECTORY, $XDG_CONFIG_HOME/strata, ~/.config/strata or /etc/strata.
std::filesystem::path default_config(const Environment& environment);

}  // namespace strata::settings
