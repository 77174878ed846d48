#include "ctl/reports.h"

#include "ctl/terminal.h"
#include "engine/base/units.h"

namespace strata::ctl {
namespace {

std::string size_of(const json::Value& bytes) { return format_bytes(bytes.integer(0)); }

std::string duration_of(const json::Value& value) {
  const auto seconds = static_cast<int64_t>(value.number());
  if (seconds < 60) return fmt::format("{:.1f} s", value.number());
  if (seconds < 3600) return fmt::format("{} min {} s", seconds / 60, seconds % 60);
  return fmt::format("{} h {} min", seconds / 3600, seconds / 60 % 60);
}

std::string cpus_of(const json::Value& list) { return format_cpus(cpus_in(list)); }

double percent(int64_t part, int64_t whole) {
  return 100.0 * static_cast<double>(part) / static_cast<double>(whole);
}

void print_memory_plan(std::string_view name, const json::Value& plan, std::string_view remark) {
  int64_t total_bytes = 0;
  for (const json::Value& part : plan.items()) total_bytes += part["bytes"].integer(0);
  print_row(name, fmt::format("{} planned, {}", format_bytes(total_bytes), remark));
  for (const json::Value& part : plan.items()) {
    print_row("", fmt::format("{:>10}  {}", size_of(part["bytes"]), part["name"].text()));
  }
}

void print_model(const json::Value& status) {
  const json::Value model = status["model"];
  print_row("model", fmt::format("{} ({}), loaded in {}", model["name"].text(), model["architecture"].text(),
                                 duration_of(status["load_seconds"])));
  print_row("file", model["path"].text());
  print_row("context", fmt::format("{} tokens", model["context"].integer()));
}

std::string decision_of(const json::Value& decision) {
  return fmt::format("{}: {}", decision["on"].flag() ? "on" : "off", decision["reason"].text());
}

constexpr std::pair<const char*, const char*> kStepParts[] = {{"gpu_seconds", "on the GPU"},
                                                              {"cpu_wait_seconds", "waiting for the CPU"},
                                                              {"pcie_wait_seconds", "waiting for PCIe"},
                                                              {"disk_wait_seconds", "waiting for the disk"},
                                                              {"swap_seconds", "swapping experts"},
                                                              {"host_seconds", "launching and reading back"}};

double step_seconds(const json::Value& times) {
  double seconds = 0;
  for (const auto& [field, name] : kStepParts) seconds += times[field].number();
  return seconds;
}

void print_step_times(const json::Value& backend) {
  const json::Value times = backend["step_times"];
  const double steps = times["steps"].number();
  const double seconds = step_seconds(times);
  if (steps == 0 || seconds == 0) return;
  print_row("step", fmt::format("{:.2f} ms on average, over {:.0f} steps", 1000 * seconds / steps, steps));
  if (!has_gpu(backend)) return;
  for (const auto& [field, name] : kStepParts) {
    const double part = times[field].number();
    print_row("", fmt::format("{:7.2f} ms  {:3.0f}% {}", 1000 * part / steps, 100 * part / seconds, name));
  }
  if (const int64_t repeated = backend["repeated_steps"].integer(); repeated > 0)
    print_row("", fmt::format("{} ran again, since the CPU was late", repeated));
}

void print_tuning(const json::Value& backend) {
  print_row("overlap", decision_of(backend["overlap"]));
  print_row("prefill", fmt::format("chunks of {} tokens; fused kernel {}", backend["prefill_chunk"].integer(),
                                   decision_of(backend["fused_prefill"])));
  if (!has_gpu(backend)) return;
  const json::Value prefetch = backend["prefetch"];
  print_row("prefetch", fmt::format("depth {}: {}", prefetch["depth"].integer(), prefetch["reason"].text()));
}

void print_prompt_cache(const json::Value& cache) {
  if (cache["limit_bytes"].integer() == 0) return print_row("prompts", "not cached");
  print_row("prompts",
            fmt::format("{} of {} used: {} tokens in {} conversations, {} states", size_of(cache["bytes"]),
                        size_of(cache["limit_bytes"]), cache["tokens"].integer(),
                        cache["conversations"].integer(), cache["states"].integer()));
  if (cache["disk_bytes"].integer_or(0) > 0) print_row("", size_of(cache["disk_bytes"]) + " on the disk");
}

void print_notes(const json::Value& backend) {
  for (const json::Value& note : backend["notes"].items()) print_row("note", note.text());
}

void print_backend(const json::Value& status) {
  const json::Value backend = status["backend"];
  print_row("device", device_in_status(status));
  print_row("workers", fmt::format("{}, with {} kernels", backend["pool_workers"].integer(),
                                   backend["cpu_kernels"].text()));
  print_notes(backend);
  print_memory_plan("RAM", backend["ram"],
                    fmt::format("{} anonymous memory in use, within a budget of {}",
                                size_of(status["anonymous_bytes"]), size_of(backend["ram_budget_bytes"])));
  if (!has_gpu(backend)) return;

  const std::vector<json::Value> cards = backend["cards"].items();
  for (const json::Value& card : cards) {
    if (cards.size() > 1) print_card(card);
    print_memory_plan("VRAM", card["vram"], "within a budget of " + size_of(card["vram_budget_bytes"]));
  }
  print_row("experts",
            fmt::format("{}; pcie-frac {:.2f}", expert_tiers(backend), backend["pcie_frac"].number()));
  if (backend["disk_bytes"].integer() > 0) {
    print_row("disk",
              fmt::format("{} of experts read; steps waited for {} experts", size_of(backend["disk_bytes"]),
                          backend["expert_counts"]["disk_reads"].integer()));
  }
  print_row("swaps", fmt::format("{} experts, {}", backend["swaps"]["experts"].integer(),
                                 size_of(backend["swaps"]["bytes"])));
  const ExpertCounts counts = ExpertCounts::in_status(status);
  if (counts.total() == 0) return;
  print_row("hit rate", counts.shares());
}

std::string progress_of(const json::Value& request) {
  return fmt::format("{} of {} prompt tokens read ({} cached), {} generated, for {}",
                     request["prompt_tokens_read"].integer(), request["prompt_tokens"].integer(),
                     request["cached_tokens"].integer(), request["generated_tokens"].integer(),
                     duration_of(request["seconds"]));
}

void print_drafts(const json::Value& status) {
  const int64_t drafted = status["totals"]["drafted_tokens"].integer();
  const int64_t accepted = status["totals"]["accepted_tokens"].integer();
  print_row("drafts",
            fmt::format("from {}; {} of {} accepted{}",
                        status["draft_layer"].flag() ? "the draft layer and lookup" : "lookup", accepted,
                        drafted, drafted > 0 ? fmt::format(" ({:.0f}%)", percent(accepted, drafted)) : ""));
}

void print_work(const json::Value& status) {
  const json::Value running = status["running"];
  print_row("running", running ? progress_of(running) : "nothing");
  const std::vector<json::Value> batch = status["batch"].items();
  for (size_t i = 1; i < batch.size(); ++i) print_row("", progress_of(batch[i]));
  if (const json::Value fraction = status["calibrating"])
    print_row("calibrate", fmt::format("{:.0f}% done{}", 100 * fraction.number(),
                                       running ? ", and waiting for the request" : ""));
  const json::Value totals = status["totals"];
  print_row("requests", fmt::format("{} waiting, {} completed, {} cancelled, {} failed",
                                    status["queue"]["waiting"].integer(), totals["completed"].integer(),
                                    totals["cancelled"].integer(), totals["failed"].integer()));
  print_row("tokens", fmt::format("{} read in {:.1f} s ({} cached), {} generated in {:.1f} s",
                                  totals["prompt_tokens"].integer(), totals["prompt_ms"].number() / 1000,
                                  totals["cached_tokens"].integer(), totals["generated_tokens"].integer(),
                                  totals["generated_ms"].number() / 1000));
}

}  // namespace

ExpertCounts ExpertCounts::in(const json::Value& object) {
  return {object["hits"].integer(), object["pcie_misses"].integer(), object["cpu_misses"].integer()};
}

std::string ExpertCounts::shares() const {
  if (total() == 0) return "nothing decoded";
  return fmt::format("{:.1f}%; {:.1f}% read over PCIe, {:.1f}% run on the CPU", percent(hits, total()),
                     percent(pcie_misses, total()), percent(cpu_misses, total()));
}

void print_card(const json::Value& card) {
  const int64_t first = card["first_layer"].integer();
  const ExpertCounts counts = ExpertCounts::in(card["expert_counts"]);
  print_row(card["device"].text(),
            fmt::format("layers {} to {}, with {} of {} experts in VRAM; {:.1f}% hits, pcie-frac {:.2f}",
                        first, first + card["layers"].integer() - 1, card["resident_experts"].integer(),
                        card["experts"].integer(), percent(counts.hits, std::max<int64_t>(1, counts.total())),
                        card["pcie_frac"].number()));
}

bool has_gpu(const json::Value& backend) { return backend["cards"].size() > 0; }

std::string expert_tiers(const json::Value& backend) {
  const int64_t in_vram = backend["resident_experts"].integer();
  const int64_t on_disk = backend["disk_experts"].integer();
  return fmt::format("{} in VRAM, {} in RAM, {} on disk", in_vram,
                     backend["experts"].integer() - in_vram - on_disk, on_disk);
}

double disk_wait_share(const json::Value& backend) {
  const double seconds = step_seconds(backend["step_times"]);
  return seconds > 0 ? backend["step_times"]["disk_wait_seconds"].number() / seconds : 0;
}

std::string device_in_status(const json::Value& status) {
  const std::string_view device = status["backend"]["device"].text();
  const std::string_view name = status["backend"]["device_name"].text();
  return name.empty() ? std::string(device) : fmt::format("{} ({})", device, name);
}

CpuSet cpus_in(const json::Value& list) {
  CpuSet cpus;
  for (const json::Value& cpu : list.items()) cpus.push_back(static_cast<int>(cpu.integer()));
  return cpus;
}

double token_rate(int64_t tokens, double milliseconds) {
  return milliseconds > 0 ? 1000 * static_cast<double>(tokens) / milliseconds : 0;
}

void print_row(std::string_view name, std::string_view value) {
  print_line(fmt::format("{:10}{}", name, value));
}

void show_status(const Client& daemon, bool as_json) {
  const json::Document answer = daemon.status();
  const json::Value status = answer.root();
  if (as_json) return print_line(status.dump());

  print_row("stratad",
            fmt::format("{}, version {}, pid {}, up {}", status["state"].text(), status["version"].text(),
                        status["pid"].integer(), duration_of(status["uptime_seconds"])));
  print_row("socket", daemon.socket());
  print_row("URL", status["url"].text_or("none; start stratad with --listen 127.0.0.1:8080 for one"));
  if (const json::Value loading = status["loading"]) {
    return print_row("weights", size_of(loading["loaded_bytes"]) + " of " + size_of(loading["total_bytes"]));
  }
  print_model(status);
  if (status["state"].text() == "ready") {
    print_backend(status);
    print_step_times(status["backend"]);
    print_tuning(status["backend"]);
    print_prompt_cache(status["prompt_cache"]);
  } else {
    print_row("device", "free until the next request");
    print_notes(status["backend"]);
  }
  print_work(status);
  print_drafts(status);
}

void show_threads(const Client& daemon, bool as_json) {
  const json::Document answer = daemon.ask("/control/threads");
  if (as_json) return print_line(answer.root().dump());

  constexpr std::string_view kColumns = "{:>8}  {:16}{:15}{}\n";
  print(stdout, fmt::format(kColumns, "ID", "NAME", "ROLE", "CPUS"), Style::bold);
  for (const json::Value& thread : answer.root()["threads"].items()) {
    print(stdout, fmt::format(kColumns, thread["id"].integer(), thread["name"].text(), thread["role"].text(),
                              cpus_of(thread["cpus"])));
  }
  const json::Value plan = answer.root()["plan"];
  print_line(fmt::format("\nPlanned within CPUs {}: decode {}; workers {}; housekeeping {}",
                         cpus_of(plan["allowed"]), plan["decode"].integer(), cpus_of(plan["workers"]),
                         cpus_of(plan["housekeeping"])));
}

}  // namespace strata::ctl
