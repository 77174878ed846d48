#include "engine/settings/settings.h"

#include <algorithm>
#include <array>
#include <map>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/strings.h"
#include "engine/settings/config_file.h"
#include "engine/settings/library.h"
#include "engine/settings/local.h"
#include "engine/settings/lookup.h"
#include "engine/settings/table.h"
#include "engine/settings/values.h"

namespace strata::settings {
namespace {

namespace fs = std::filesystem;

std::string default_of(const Setting& setting, const Environment& environment) {
  return setting.derive_default != nullptr ? setting.derive_default(environment)
                                           : std::string(setting.default_value);
}

std::vector<Assignment> defaults(const Environment& environment) {
  std::vector<Assignment> assignments;
  for (const Setting& setting : setting_table()) {
    const std::string value = default_of(setting, environment);
    if (!value.empty())
      assignments.push_back({std::string(setting.name), value, Origin::built_in, "the default"});
  }
  return assignments;
}

// The last would win, and nothing would say so.
void refuse_repeats(const std::vector<Assignment>& assignments) {
  std::map<const Setting*, const Assignment*> seen;
  for (const Assignment& assignment : assignments) {
    const Setting* setting = find_setting(assignment.name);
    if (setting == nullptr) continue;
    if (const auto [first, fresh] = seen.emplace(setting, &assignment); !fresh) {
      throw Error("{}: {} is set already, to \"{}\" in {}; remove one of them", assignment.place,
                  setting->name, printable(first->second->value), first->second->place);
    }
  }
}

// Those who come from llama-server try its flags first.
void refuse_foreign_flag(std::string_view flag) {
  constexpr std::pair<std::string_view, std::string_view> kAdvice[] = {
      {" --host --port ", "use --listen HOST:PORT, such as --listen 127.0.0.1:8080"},
      {" --ctx-size -c ", "use --context TOKENS, which is for each conversation"},
      {" --parallel -np ", "use --batch REQUESTS"},
      {" --tensor-split -ts ", "use --device cuda:0,cuda:1, and --layer-split if need be"},
      {" -m ", "use --model NAME|FILE"},
      {" --hf-repo -hf ", "use `stratactl pull OWNER/REPOSITORY`, and then --model with that name"},
      {" --api-key ", "put the key in a file, and use --api-key-file FILE"},
      {" --cache-type-k --cache-type-v -ctk -ctv ", "use --kv f16 or --kv int8"},
      {" --n-gpu-layers --gpu-layers -ngl --cpu-moe --n-cpu-moe --override-tensor -ot ",
       "leave it out, since Strata places the weights itself, within --vram-budget and --ram-budget"}};
  for (const auto& [names, advice] : kAdvice) {
    if (names.find(fmt::format(" {} ", flag)) != std::string_view::npos)
      throw Error("there is no flag {}; {}", printable(flag), advice);
  }
}

std::vector<Assignment> flags(std::span<const char* const> arguments) {
  std::vector<Assignment> assignments;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const std::string_view flag = argument.substr(0, argument.find('='));
    refuse_foreign_flag(flag);
    if (!argument.starts_with("--")) {
      throw Error(
          "unexpected argument \"{}\"; settings are given as --name VALUE, such as --model FILE (see --help)",
          printable(argument));
    }
    Assignment assignment{
        .name = std::string(flag.substr(2)), .origin = Origin::flag, .place = printable(flag)};
    if (flag.size() < argument.size()) {
      assignment.value = argument.substr(flag.size() + 1);
    } else if (i + 1 < arguments.size() && !std::string_view(arguments[i + 1]).starts_with("--")) {
      assignment.value = arguments[++i];
    } else if (const Setting* setting = find_setting(assignment.name)) {
      throw Error("{} needs a value: {}", assignment.place, setting->takes);
    }
    assignments.push_back(std::move(assignment));
  }
  return assignments;
}

std::vector<Assignment> variables(const Environment& environment) {
  constexpr std::string_view kPrefix = "STRATA_";
  std::vector<Assignment> assignments;
  for (const auto& [variable, value] : environment.variables) {
    if (!variable.starts_with(kPrefix) || value.empty()) continue;
    const std::string name = variable.substr(kPrefix.size());
    if (find_setting(name) != nullptr) {
      assignments.push_back({name, value, Origin::variable, variable});
    } else {
      // No Error, since others share the prefix: Kubernetes sets STRATA_PORT for a service called strata.
      log::warning("{} is no setting and is ignored; the nearest is {}", printable(variable),
                   nearest_setting(name).variable());
    }
  }
  return assignments;
}

// A shell would expand the tilde, and a service has no working directory to speak of.
std::string resolve_path(const std::string& path, const fs::path& config, const Environment& environment) {
  const auto home = environment.variables.find("HOME");
  if (path.starts_with("~/") && home != environment.variables.end()) return home->second + path.substr(1);
  return path.empty() ? path : (config.parent_path() / path).native();
}

std::vector<Assignment> file_entries(const fs::path& config, const Environment& environment) {
  std::vector<Assignment> assignments = read_config_file(config);
  for (Assignment& assignment : assignments) {
    const Setting* setting = find_setting(assignment.name);
    if (setting == nullptr) continue;
    if (setting->name == "config")
      throw Error("{}: one configuration file cannot name another; use --config", assignment.place);
    const bool is_off = (setting->name == "draft-model" || setting->name == "mmproj") &&
                        lower_case(assignment.value) == "off";
    if (!setting->is_path || is_off) continue;
    const std::string path = resolve_path(assignment.value, config, environment);
    std::error_code ignored;
    if (setting->name != "model" || is_plainly_a_path(assignment.value) || fs::exists(path, ignored))
      assignment.value = path;
  }
  return assignments;
}

// Every value is checked, even one that is overridden, so that a mistake shows when it is made.
Settings resolve(std::vector<Assignment> assignments) {
  std::ranges::stable_sort(assignments, {}, &Assignment::origin);
  Settings settings;
  for (const Assignment& assignment : assignments) assign(settings, assignment);
  return settings;
}

std::string help() {
  const Environment environment = Environment::of_this_process();
  std::string text =
      "Usage: stratad --model NAME|FILE [--SETTING VALUE]...\n\n"
      "Serves a language model over HTTP on a Unix socket. Talk to it with stratactl.\n"
      "A setting --some-name is also the variable STRATA_SOME_NAME and the key some-name in the\n"
      "configuration file. A flag overrides a variable, and a variable the file.\n";
  const auto describe = [&](const Setting& setting) {
    const std::string value = default_of(setting, environment);
    text += fmt::format("  --{} VALUE\n      {}\n      Takes {}.{}\n", setting.name, setting.help,
                        setting.takes, value.empty() ? "" : " Default: " + value);
  };
  constexpr std::array<std::string_view, 9> kEveryday = {"model",      "listen",      "api-key-file",
                                                         "context",    "batch",       "vram-budget",
                                                         "ram-budget", "idle-unload", "models-dir"};
  text += "\nEveryday settings:\n";
  for (const std::string_view name : kEveryday) describe(setting_named(name));
  text += "\nOther settings, whose defaults suit most machines:\n";
  for (const Setting& setting : setting_table()) {
    if (std::ranges::count(kEveryday, setting.name) == 0) describe(setting);
  }
  return text + "  --help, --version\n";
}

void require_values_by_card(const backend::BackendOptions& options) {
  const size_t cards = options.device.ordinals.size();
  const auto require = [&](std::string_view name, size_t values) {
    if (values != cards)
      throw Error("{} needs a value for each card that device names, which is {} and not {}", name, cards,
                  values);
  };
  if (options.vram_budgets.size() > 1) require("vram-budget", options.vram_budgets.size());
  if (!options.layer_split.empty()) require("layer-split", options.layer_split.size());
}

// `config` is the file that was looked for.
Settings gather(std::span<const char* const> arguments, const Environment& environment, fs::path& config) {
  std::vector<Assignment> assignments = defaults(environment);
  const auto add = [&](const std::vector<Assignment>& more) {
    refuse_repeats(more);
    assignments.insert(assignments.end(), more.begin(), more.end());
  };
  add(flags(arguments));
  add(variables(environment));

  // Those say which file to read.
  const Settings early = resolve(assignments);
  std::error_code ignored;
  const bool has_file = early.origin("config") != Origin::built_in ||
                        fs::status(early.config, ignored).type() != fs::file_type::not_found;
  if (has_file) add(file_entries(early.config, environment));

  Settings settings = resolve(assignments);
  config = early.config;
  if (!has_file) settings.config.clear();
  require_values_by_card(settings.backend);
  return settings;
}

}  // namespace

std::string_view origin_name(Origin origin) {
  constexpr std::array<std::string_view, 6> kNames = {"default",  "calibration", "file",
                                                      "variable", "flag",        "run time"};
  return kNames[static_cast<size_t>(origin)];
}

Origin Settings::origin(std::string_view name) const {
  const auto found = std::ranges::find(values, name, &Assignment::name);
  return found == values.end() ? Origin::built_in : found->origin;
}

std::string Settings::value(std::string_view name) const {
  const auto found = std::ranges::find(values, name, &Assignment::name);
  return found == values.end() ? "" : found->value;
}

Settings load_settings(std::span<const char* const> arguments, const Environment& environment) {
  fs::path config;
  Settings settings = gather(arguments, environment, config);
  if (settings.model.empty()) {
    throw Error("no model is set; give --model FILE, set STRATA_MODEL, or put model = \"FILE\" in {}",
                config.native());
  }
  return settings;
}

Settings local_settings(const Environment& environment) {
  fs::path config;
  return gather({}, environment, config);
}

fs::path find_models_dir(const Environment& environment) {
  const auto variable = [&](std::string_view name) {
    const auto found = environment.variables.find(setting_named(name).variable());
    return found != environment.variables.end() ? found->second : "";
  };
  if (!variable("models-dir").empty()) return variable("models-dir");
  const fs::path config =
      variable("config").empty() ? default_config(environment).native() : variable("config");
  if (std::error_code ignored; fs::exists(config, ignored)) {
    for (const Assignment& entry : file_entries(config, environment)) {
      if (find_setting(entry.name) == &setting_named("models-dir")) return entry.value;
    }
  }
  return default_models_dir(environment);
}

std::optional<std::string> help_or_version(std::span<const char* const> arguments) {
  for (const std::string_view argument : arguments) {
    if (argument == "--help" || argument == "-h") return help();
    if (argument == "--version") return fmt::format("stratad {}\n", version());
  }
  return std::nullopt;
}

std::string_view version() { return STRATA_VERSION; }

}  // namespace strata::settings
