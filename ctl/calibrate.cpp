#include "ctl/calibrate.h"

#include <algorithm>

#include "ctl/terminal.h"

namespace strata::ctl {
namespace {

constexpr std::string_view kTrialColumns = "{:17}{:14}{:>17}{:>8}{:>7}  {}\n";

void print_comparison(const json::Value& line) {
  const std::string_view verdict = line["verdict"].text();
  const std::string_view to = line["to"].text();
  const std::string_view reason = line["reason"].text();
  const bool measured = line["rounds"].integer() > 0;
  const bool control = verdict == "control";
  const auto figure = [&](const std::string& text) { return measured ? text : ""; };
  print(stdout,
        fmt::format(
            kTrialColumns, control ? "(no change)" : line["setting"].text(),
            control ? std::string(line["timed"].text())
                    : fmt::format("{}{}{}", line["from"].text(), to.empty() ? "" : " > ", to),
            figure(fmt::format("{:.1f} > {:.1f}", line["from_rate"].number(), line["to_rate"].number())),
            figure(fmt::format("{:+.1f}%", 100 * line["gain"].number())),
            figure(fmt::format("{:.1f}%", 100 * line["noise"].number())),
            control          ? "shows the noise"
            : reason.empty() ? std::string(verdict)
                             : fmt::format("{}: {}", verdict, reason)),
        verdict == "kept" ? Style::bold : Style::plain);
}

void print_result(const json::Value& result) {
  const std::vector<json::Value> lines = result["comparisons"].items();
  if (lines.empty()) return print_line("There is nothing to tune on this machine.");
  print(stdout, fmt::format(kTrialColumns, "SETTING", "CHANGE", "TOKENS/S", "GAIN", "NOISE", "VERDICT"),
        Style::bold);
  for (const json::Value& line : lines) print_comparison(line);

  print_line(fmt::format("\nThat took {:.0f} s.", result["seconds"].number()));
  if (const int64_t compared = result["tokens_compared"].integer(); compared > 0)
    print_line(fmt::format("No setting changed the model's output ({} tokens compared).", compared));
  std::string values;
  for (const auto& [name, value] : result["values"].members())
    values += fmt::format(" {}={}", name, value.text());
  print_line(values.empty() ? "The settings stay as they were." : "Calibrated:" + values);
  if (std::ranges::any_of(lines, [](const json::Value& line) { return line["verdict"].text() == "no time"; }))
    print_line("The time ran out before every value was tried; --seconds allows more.");
}

}  // namespace

int calibrate(const Client& daemon, const CalibrateOptions& options, bool as_json) {
  daemon.wait_until_ready();
  print_note("Calibrating. Requests come first, and Ctrl-C restores the old values.");
  const InterruptCatcher interrupt;
  const LiveBar bar;
  bar.draw(0, "waiting for the running requests");
  bool measured = false;
  const auto on_event = [&](const json::Value& event) {
    if (event["progress"]) return bar.draw(event["progress"].number(), event["doing"].text());
    bar.wipe();
    if (const json::Value result = event["result"]) {
      measured = true;
      return as_json ? print_line(result.dump()) : print_result(result);
    }
    print_note(fmt::format("Stored in {}", event["stored"].text()));
  };
  daemon.stream("/control/calibrate",
                json::Writer().begin_object().field("seconds", options.seconds).end().str(), on_event,
                [&] { return !measured && interrupt.caught(); });
  if (measured) return 0;
  bar.wipe();
  print_error("interrupted; the daemon goes back to the old values");
  return kInterruptedStatus;
}

}  // namespace strata::ctl
