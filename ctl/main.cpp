// stratactl: asks the daemon and prints the answer, and downloads models.

#include <CLI/CLI.hpp>

#include "ctl/bench.h"
#include "ctl/chat.h"
#include "ctl/pull/pull.h"
#include "ctl/reports.h"
#include "ctl/terminal.h"
#include "engine/settings/locations.h"
#include "engine/settings/settings.h"

namespace strata::ctl {
namespace {

constexpr int kUsageStatus = 2;

CLI::App* add_chat(CLI::App& app, ChatOptions& options) {
  CLI::App* command = app.add_subcommand("chat", "Talk to the model, or ask it one question");
  command->add_option("question", options.question, "The question; - stands for standard input");
  command->add_option("--system", options.system, "A system message");
  command->add_option("--max-tokens", options.max_tokens, "The most tokens in a reply");
  command->add_option("--temperature", options.temperature, "0 is greedy; the default is the model's");
  command->add_option("--seed", options.seed, "Makes replies repeatable");
  command->add_flag("--no-thinking", options.no_thinking, "Answer without reasoning first");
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
                    "Fail unless the model counts on, as a stand-in does");
  return command;
}

CLI::App* add_pull(CLI::App& app, PullOptions& options) {
  CLI::App* command = app.add_subcommand("pull", "Download a model from Hugging Face and print its path");
  command->add_option("model", options.model, "OWNER/REPOSITORY, or OWNER/REPOSITORY:QUANTISATION")
      ->required();
  command->add_option("--dir", options.folder,
                      "Where models are kept; the default is ~/.local/share/strata/models");
  command->add_option("--revision", options.revision,
                      "Check or update the files against this branch, tag or commit");
  command->footer("HF_TOKEN is the access token for gated and private models. HF_ENDPOINT names a mirror.");
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("Controls the Strata daemon and downloads models.", "stratactl");
  app.require_subcommand(0, 1)->fallthrough();
  app.set_version_flag("--version", fmt::format("stratactl {}", version()));
  std::string socket = default_socket();
  bool as_json = false;
  app.add_option("--socket", socket, "The daemon's socket")->envname("STRATA_SOCKET")->capture_default_str();
  app.add_flag("--json", as_json, "Print JSON, for scripts");

  ChatOptions chat_options;
  BenchOptions bench_options;
  PullOptions pull_options;
  const CLI::App* status_command =
      app.add_subcommand("status", "Show the model, memory, expert cache and queue");
  const CLI::App* threads_command =
      app.add_subcommand("threads", "Show each thread's role and real CPU mask");
  const CLI::App* chat_command = add_chat(app, chat_options);
  const CLI::App* bench_command = add_bench(app, bench_options);
  const CLI::App* pull_command = add_pull(app, pull_options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageStatus;
  }

  const Client daemon(socket);
  if (chat_command->parsed()) return chat(daemon, chat_options, as_json);
  if (status_command->parsed()) {
    show_status(daemon, as_json);
  } else if (threads_command->parsed()) {
    show_threads(daemon, as_json);
  } else if (bench_command->parsed()) {
    bench(daemon, bench_options, as_json);
  } else if (pull_command->parsed()) {
    pull(pull_options, as_json);
  } else {
    print(stderr, app.help());
    return kUsageStatus;
  }
  return 0;
}

}  // namespace
}  // namespace strata::ctl

int main(int argc, char** argv) {
  try {
    return strata::ctl::run(argc, argv);
  } catch (const std::exception& error) {
    strata::ctl::print_error(error.what());
    return 1;
  }
}
