// stratactl: asks the daemon and prints the answer, and downloads models.

#include <CLI/CLI.hpp>

#include "ctl/bench.h"
#include "ctl/calibrate.h"
#include "ctl/chat.h"
#include "ctl/doctor/doctor.h"
#include "ctl/library/models.h"
#include "ctl/library/remove.h"
#include "ctl/library/run.h"
#include "ctl/pull/pull.h"
#include "ctl/reports.h"
#include "ctl/residency.h"
#include "ctl/settings.h"
#include "ctl/terminal.h"
#include "engine/settings/locations.h"
#include "engine/settings/settings.h"

namespace strata::ctl {
namespace {

constexpr int kUsageStatus = 2;
constexpr const char* kFolderHelp = "Where models are kept; the default is the setting models-dir";

CLI::App* add_get(CLI::App& app, Words& names) {
  CLI::App* command = app.add_subcommand("get", "Show the settings in force, and where each comes from");
  command->add_option("name", names, "Print only this setting's value");
  return command;
}

CLI::App* add_set(CLI::App& app, Words& assignments) {
  CLI::App* command = app.add_subcommand("set", "Change live settings, now and for later starts");
  command->add_option("assignment", assignments, "NAME=VALUE; all take effect, or none")->required();
  return command;
}

CLI::App* add_reset(CLI::App& app, ResetOptions& options) {
  CLI::App* command = app.add_subcommand("reset", "Remove values that were set at run time");
  CLI::Option* names = command->add_option("name", options.names, "The settings; without any, all of them");
  command->add_flag("--calibration", options.calibration, "Remove what calibrate has stored instead")
      ->excludes(names);
  return command;
}

CLI::App* add_residency(CLI::App& app, ResidencyOptions& options) {
  CLI::App* command =
      app.add_subcommand("residency", "Show which experts are on the GPU, and how much each is used");
  command->add_option("--layer", options.layer, "Show each expert of this layer, counted from 0");
  command->add_flag("--watch", options.watch, "Show it again every second, until Ctrl-C");
  return command;
}

CLI::App* add_calibrate(CLI::App& app, CalibrateOptions& options) {
  CLI::App* command =
      app.add_subcommand("calibrate", "Find and store the fastest settings for this machine and model");
  command
      ->add_option("--seconds", options.seconds,
                   "The most time to take; the default is just under three minutes")
      ->check(CLI::Range(1, 3600));
  return command;
}

CLI::App* add_doctor(CLI::App& app, DoctorOptions& options) {
  CLI::App* command = app.add_subcommand("doctor", "Check this machine for what would slow Strata down");
  command->add_flag("--callbacks", options.callbacks, "Time CUDA's host callbacks instead");
  command->add_option("--gpu", options.gpu, "The GPU, as nvidia-smi counts them")->check(CLI::Range(0, 255));
  return command;
}

CLI::App* add_chat_options(CLI::App* command, ChatOptions& options) {
  command->add_option("question", options.question, "The question; - stands for standard input");
  command->add_option("--image", options.images, "A JPEG, PNG or WebP file to ask about; may be repeated")
      ->allow_extra_args(false);
  command->add_option("--system", options.system, "A system message");
  command->add_option("--max-tokens", options.max_tokens, "The most tokens in a reply");
  command->add_option("--temperature", options.temperature, "0 is greedy; the default is the model's");
  command->add_option("--seed", options.seed, "Makes replies repeatable");
  command->add_flag("--no-thinking", options.no_thinking, "Answer without reasoning first");
  command->add_flag("--no-history", options.no_history, "Do not save what is typed")
      ->envname("STRATACTL_NO_HISTORY");
  return command;
}

CLI::App* add_chat(CLI::App& app, ChatOptions& options) {
  return add_chat_options(app.add_subcommand("chat", "Talk to the default model, or ask it one question"),
                          options);
}

CLI::App* add_run(CLI::App& app, RunOptions& options) {
  CLI::App* command =
      app.add_subcommand("run", "Chat with a model, after pulling it and starting a daemon if need be");
  command->add_option("model", options.name, "A name in the library, a name or URL to pull, or a file")
      ->required();
  return add_chat_options(command, options.chat);
}

CLI::App* add_models(CLI::App& app, ModelsOptions& options) {
  CLI::App* command = app.add_subcommand("models", "List the models in the library");
  command->add_option("--dir", options.folder, kFolderHelp);
  return command;
}

CLI::App* add_rm(CLI::App& app, RemoveOptions& options) {
  CLI::App* command = app.add_subcommand("rm", "Delete a model from the library");
  command->add_option("model", options.name, "Its name in the library")->required();
  command->add_option("--dir", options.folder, kFolderHelp);
  return command;
}

CLI::App* add_bench(CLI::App& app, BenchOptions& options) {
  constexpr int kMost = 1 << 24;
  CLI::App* command = app.add_subcommand("bench", "Measure prefill and decode speed through the socket");
  command->option_defaults()->always_capture_default();
  command->add_option("--prompt", options.prompt_tokens, "Tokens in each prompt")
      ->check(CLI::Range(1, kMost));
  command->add_option("--generate", options.generated_tokens, "Tokens to decode")
      ->check(CLI::Range(2, kMost));
  command->add_option("--runs", options.runs, "Runs after the warm-up")->check(CLI::Range(1, kMost));
  command->add_flag("--expect-counting", options.expect_counting,
                    "Fail unless each token id is one above the last, as with the benchmarks' models");
  return command;
}

CLI::App* add_pull(CLI::App& app, PullOptions& options) {
  CLI::App* command = app.add_subcommand("pull", "Download a model from Hugging Face and print its path");
  command->add_option("model", options.model, "OWNER/REPOSITORY[:QUANTISATION], or its URL at the hub")
      ->required();
  command->add_option("--dir", options.folder, kFolderHelp);
  CLI::Option* dry_run = command->add_flag("--dry-run", options.dry_run,
                                           "Only show how each quantisation would fit this machine");
  command->add_flag("--no-check", options.no_check, "Download it even if Strata cannot run it")
      ->excludes(dry_run);
  command->add_option("--revision", options.revision,
                      "Check or update the files against this branch, tag or commit");
  CLI::Option* no_draft =
      command->add_flag("--no-draft", options.no_draft, "Leave out a separate draft layer");
  command->add_option("--draft", options.draft, "Take the draft layer from OWNER/REPOSITORY[:QUANTISATION]")
      ->excludes(no_draft);
  CLI::Option* no_mmproj = command->add_flag("--no-mmproj", options.no_mmproj, "Leave out the vision tower");
  command->add_flag("--mmproj", options.mmproj, "Fetch the vision tower of a model that is here already")
      ->excludes(no_mmproj);
  command
      ->add_option("--retries", options.retries, "Further tries in a row that get nowhere, before giving up")
      ->check(CLI::Range(0, 1'000'000))
      ->capture_default_str();
  command->footer("A gated or private model needs HF_TOKEN, or `hf auth login`. HF_ENDPOINT names a mirror.");
  return command;
}

// A command, with what runs it and gives the exit status.
using Command = std::pair<const CLI::App*, std::function<int(const Client& daemon, bool as_json)>>;

// The command owns its options, which `declare` binds to the command line.
template <class Options, class Result>
Command command(CLI::App& app, CLI::App* (*declare)(CLI::App&, Options&),
                Result (*run)(const Client&, const Options&, bool)) {
  const auto options = std::make_shared<Options>();
  return {declare(app, *options), [options, run](const Client& daemon, bool as_json) {
            if constexpr (std::is_void_v<Result>) {
              run(daemon, *options, as_json);
              return 0;
            } else {
              return run(daemon, *options, as_json);
            }
          }};
}

Command report(CLI::App& app, const char* name, const char* help, void (*show)(const Client&, bool)) {
  return {app.add_subcommand(name, help), [show](const Client& daemon, bool as_json) {
            show(daemon, as_json);
            return 0;
          }};
}

int run(int argc, char** argv) {
  CLI::App app("Controls the Strata daemon and downloads models.", "stratactl");
  app.require_subcommand(0, 1)->fallthrough();
  app.set_version_flag("--version", fmt::format("stratactl {}", settings::version()));
  std::string socket = settings::default_socket();
  bool as_json = false;
  const CLI::Option* given = app.add_option("--socket", socket, "The daemon's socket")
                                 ->envname("STRATA_SOCKET")
                                 ->capture_default_str();
  app.add_flag("--json", as_json, "Print JSON, for scripts");

  const Command commands[] = {
      command(app, add_run, run_model),
      command(app, add_chat, chat),
      command(app, add_pull, pull),
      command(app, add_models, list_models),
      command(app, add_rm, remove_model),
      report(app, "unload", "Free the GPU and the RAM until the next request", unload_model),
      report(app, "status", "Show the model, memory, expert cache, step times and queue", show_status),
      command(app, add_get, get_settings),
      command(app, add_set, set_settings),
      command(app, add_reset, reset_settings),
      report(app, "reload", "Read the configuration file again, and apply its live settings",
             reload_settings),
      command(app, add_residency, show_residency),
      report(app, "threads", "Show each thread's role and real CPU mask", show_threads),
      command(app, add_calibrate, calibrate),
      command(app, add_bench, bench),
      command(app, add_doctor, doctor),
  };
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }

  if (given->empty()) socket = settings::find_socket();
  for (const auto& [declared, run_command] : commands) {
    if (declared->parsed()) return run_command(Client(socket), as_json);
  }
  print_text(stderr, app.help());
  return kUsageStatus;
}

}  // namespace
}  // namespace strata::ctl

int main(int argc, char** argv) {
  try {
    return strata::ctl::run(argc, argv);
  } catch (const strata::ctl::ListError& error) {
    strata::ctl::print_error(error.what());
    for (const std::string& item : error.items) strata::ctl::print(stderr, fmt::format("  {}\n", item));
    return 1;
  } catch (const std::exception& error) {
    strata::ctl::print_error(error.what());
    return 1;
  }
}
