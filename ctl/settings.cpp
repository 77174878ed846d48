#include "ctl/settings.h"

#include <algorithm>
#include <cstdlib>

#include "ctl/terminal.h"
#include "engine/base/strings.h"
#include "engine/settings/lookup.h"

namespace strata::ctl {
namespace {

constexpr std::string_view kSettingsRoute = "/control/settings";

// A daemon of another version may know a name that this program does not.
std::string name_in(const json::Value& settings, const std::string& name) {
  return settings[name] ? name : std::string(settings::setting_named(name).name);
}

void print_table(const json::Value& settings) {
  constexpr std::string_view kColumns = "{:24}{:13}{:9}{}\n";
  print(stdout, fmt::format(kColumns, "SETTING", "ORIGIN", "CHANGE", "VALUE"), Style::bold);
  for (const auto& [name, setting] : settings.members()) {
    print(stdout, fmt::format(kColumns, name, setting["origin"].text(),
                              setting["live"].flag() ? "live" : "restart", setting["value"].text()));
  }
}

// The daemon has another working directory, and stores the value for later starts.
std::string value_for_daemon(const std::string& name, const std::string& value) {
  namespace fs = std::filesystem;
  const settings::Setting* setting = settings::find_setting(name);
  if (setting == nullptr || !setting->is_path) return value;
  const char* home = std::getenv("HOME");
  if (value.starts_with("~/") && home != nullptr) return home + value.substr(1);
  std::error_code ignored;
  if (!value.starts_with('.') && !fs::is_regular_file(value, ignored)) return value;
  return value.starts_with('/') ? value : fs::absolute(value).lexically_normal().native();
}

// Prints the settings in `named` and any other that has changed, and the notes that the change has caused.
void change(const Client& daemon, std::string_view route, const std::string& body, const Words& named,
            bool as_json) {
  daemon.wait_until_ready();
  const json::Document before = daemon.ask(kSettingsRoute);
  const json::Document after = daemon.ask(route, body);
  daemon.wait_until_ready();
  if (as_json) return print_line(after.root().dump());

  for (const auto& [name, setting] : after.root()["settings"].members()) {
    const bool changed = setting.dump() != before.root()["settings"][name].dump();
    const auto names_it = [known = settings::find_setting(name)](const std::string& word) {
      return settings::find_setting(word) == known;
    };
    if (!changed && std::ranges::none_of(named, names_it)) continue;
    print_line(fmt::format("{} = {} ({}){}", name, setting["value"].text(), setting["origin"].text(),
                           changed && setting["changes_bits"].flag() ? ", from the next request on" : ""));
  }
  const std::vector<json::Value> old_notes = before.root()["notes"].items();
  for (const json::Value& note : after.root()["notes"].items()) {
    if (std::ranges::count(old_notes, note.text(), &json::Value::text) == 0)
      print_note(fmt::format("note: {}", note.text()));
  }
}

}  // namespace

void get_settings(const Client& daemon, const Words& names, bool as_json) {
  const json::Document answer = daemon.ask(kSettingsRoute);
  const json::Value settings = answer.root()["settings"];
  if (names.empty()) return as_json ? print_line(answer.root().dump()) : print_table(settings);

  std::string lines;
  for (const std::string& name : names) {
    const json::Value setting = settings[name_in(settings, name)];
    lines += (as_json ? escape_controls(setting.dump()) : std::string(setting["value"].text())) + '\n';
  }
  print_text(stdout, lines);
}

void set_settings(const Client& daemon, const Words& assignments, bool as_json) {
  json::Writer body;
  body.begin_object();
  Words names;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos)
      throw Error("\"{}\" is not NAME=VALUE, such as expert-cache=4GiB", printable(assignment));
    const std::string& name = names.emplace_back(assignment, 0, equals);
    body.field(name, value_for_daemon(name, assignment.substr(equals + 1)));
  }
  change(daemon, "/control/set", body.end().str(), names, as_json);
}

void reset_settings(const Client& daemon, const ResetOptions& options, bool as_json) {
  if (options.calibration) return change(daemon, "/control/forget-calibration", "{}", {}, as_json);
  json::Writer body;
  body.begin_object().field("all", options.names.empty()).field("names", options.names).end();
  change(daemon, "/control/reset", body.str(), options.names, as_json);
}

void reload_settings(const Client& daemon, bool as_json) {
  constexpr std::pair<const char*, const char*> kFates[] = {
      {"applied", "the new value is in force"},
      {"overridden", "a run-time value overrides the new one, until `stratactl reset`"},
      {"need_restart", "the new value needs a restart"}};
  daemon.wait_until_ready();
  const json::Document answer = daemon.ask("/control/reload", "{}");
  if (as_json) return print_line(answer.root().dump());

  std::string lines;
  for (const auto& [field, fate] : kFates) {
    for (const json::Value& name : answer.root()[field].items())
      lines += fmt::format("{}: {}\n", name.text(), fate);
  }
  print_text(stdout, lines.empty() ? "nothing has changed\n" : lines);
}

}  // namespace strata::ctl
