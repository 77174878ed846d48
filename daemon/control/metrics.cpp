#include "daemon/control/metrics.h"

#include "engine/base/strings.h"

namespace strata::control {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : printable(value, 200)) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter;
  }
  return text + '"';
}

class Exposition {
 public:
  // Both start a family of samples.
  Exposition& counter(std::string_view name, std::string_view help) { return start(name, help, "counter"); }
  Exposition& gauge(std::string_view name, std::string_view help) { return start(name, help, "gauge"); }

  Exposition& sample(auto value, const std::string& labels = {}) {
    text_ += fmt::format("strata_{}{} {}\n", name_, labels.empty() ? "" : '{' + labels + '}', +value);
    return *this;
  }

  std::string take() { return std::move(text_); }

 private:
  Exposition& start(std::string_view name, std::string_view help, std::string_view type) {
    name_ = name;
    text_ += fmt::format("# HELP strata_{0} {1}\n# TYPE strata_{0} {2}\n", name, help, type);
    return *this;
  }

  std::string text_;
  std::string_view name_;
};

void add_requests(Exposition& out, const serve::EngineStatus& status) {
  const serve::Totals& totals = status.activity.totals;
  out.gauge("requests_running", "Requests being served.").sample(status.activity.batch.size());
  out.gauge("requests_waiting", "Requests in the queue.").sample(status.queue.waiting);
  out.counter("requests_total", "Requests that have ended.");
  out.sample(totals.completed, label("outcome", "completed"));
  out.sample(totals.cancelled, label("outcome", "cancelled"));
  out.sample(totals.failed, label("outcome", "failed"));
  out.counter("prompt_tokens_total", "Tokens of prompts, cached ones included.").sample(totals.prompt_tokens);
  out.counter("cached_tokens_total", "Tokens that the prompt cache supplied.").sample(totals.cached_tokens);
  out.counter("generated_tokens_total", "Tokens of replies.").sample(totals.generated_tokens);
  out.counter("drafted_tokens_total", "Drafts that steps have verified.").sample(totals.drafted_tokens);
  out.counter("accepted_tokens_total", "Drafts that were right.").sample(totals.accepted_tokens);
  out.counter("prompt_seconds_total", "Time spent on prompts.").sample(totals.prompt_ms / 1000);
  out.counter("generation_seconds_total", "Time spent on replies.").sample(totals.generated_ms / 1000);
}

void add_steps(Exposition& out, const backend::StepTimes& times) {
  out.counter("steps_total", "Decode steps.").sample(times.steps);
  out.counter("step_seconds_total", "What the time of the decode steps has gone to.");
  out.sample(times.gpu_seconds, label("part", "gpu"));
  out.sample(times.cpu_wait_seconds, label("part", "cpu_wait"));
  out.sample(times.pcie_wait_seconds, label("part", "pcie_wait"));
  out.sample(times.disk_wait_seconds, label("part", "disk_wait"));
  out.sample(times.swap_seconds, label("part", "swap"));
  out.sample(times.host_seconds, label("part", "host"));
}

void add_uses(Exposition& out, const backend::ExpertCounts& counts, const std::string& labels) {
  out.sample(counts.hits, labels + label("source", "cache"));
  out.sample(counts.pcie_misses, labels + label("source", "pcie"));
  out.sample(counts.cpu_misses, labels + label("source", "cpu"));
}

void add_experts(Exposition& out, const backend::BackendStatus& backend) {
  out.gauge("experts", "Routed experts in the model.").sample(backend.experts);
  out.gauge("resident_experts", "Routed experts in GPU memory.").sample(backend.resident_experts);
  out.gauge("disk_experts", "Routed experts in neither GPU memory nor RAM.").sample(backend.disk_experts);
  out.counter("expert_uses_total", "Where decode steps have found their experts.");
  add_uses(out, backend.expert_counts, "");
  out.counter("expert_disk_reads_total", "Experts that decode steps had to read from the disk.")
      .sample(backend.expert_counts.disk_reads);
  out.counter("expert_disk_bytes_total", "Bytes of experts read from the disk since the load.")
      .sample(backend.disk_bytes);
  out.counter("expert_swaps_total", "Experts that adaptation has copied.").sample(backend.swaps.experts);
  out.counter("expert_swap_bytes_total", "Bytes that adaptation has copied.").sample(backend.swaps.bytes);
  out.gauge("swap_overlap", "Whether swaps overlap with decoding.").sample(backend.overlap.on);
  out.gauge("pcie_frac", "The share of misses that the GPU reads over PCIe.").sample(backend.pcie_frac);
  out.gauge("pool_workers", "CPU threads that compute experts.").sample(backend.pool_workers);
}

// A card may be named twice, so `stage` tells them apart.
void add_cards(Exposition& out, std::span<const backend::CardStatus> cards) {
  using Card = backend::CardStatus;
  const auto labels = [&](const Card& card) {
    return label("stage", std::to_string(&card - cards.data())) + ',' + label("device", card.device());
  };
  const auto gauge = [&](std::string_view name, std::string_view help, auto field) {
    out.gauge(name, help);
    for (const Card& card : cards) out.sample(card.*field, labels(card));
  };
  gauge("card_first_layer", "The first of a GPU's layers.", &Card::first_layer);
  gauge("card_layers", "How many layers it has.", &Card::layers);
  gauge("card_experts", "Routed experts in those layers.", &Card::experts);
  gauge("card_resident_experts", "Routed experts in its memory.", &Card::resident_experts);
  gauge("card_pcie_frac", "The share of its misses that it reads over PCIe.", &Card::pcie_frac);
  gauge("card_budget_bytes", "VRAM that the daemon may use on it.", &Card::vram_budget_bytes);
  out.gauge("card_planned_bytes", "Its memory plan.");
  for (const Card& card : cards) {
    for (const backend::MemoryUse& use : card.vram)
      out.sample(use.bytes, labels(card) + ',' + label("use", use.name));
  }
  out.counter("card_expert_uses_total", "Where decode steps have found its experts.");
  for (const Card& card : cards) add_uses(out, card.expert_counts, labels(card) + ',');
}

void add_memory(Exposition& out, const serve::Activity& activity) {
  out.gauge("planned_bytes", "The memory plan.");
  for (const backend::MemoryUse& use : activity.backend.ram)
    out.sample(use.bytes, R"(memory="ram",)" + label("use", use.name));
  for (const backend::MemoryUse& use : activity.backend.vram)
    out.sample(use.bytes, R"(memory="vram",)" + label("use", use.name));
  out.gauge("ram_budget_bytes", "RAM that the daemon may use in all.")
      .sample(activity.backend.ram_budget_bytes);
  const serve::PromptCacheStatus& cache = activity.prompt_cache;
  out.gauge("prompt_cache_bytes", "RAM that the prompt cache uses.").sample(cache.bytes);
  out.gauge("prompt_cache_limit_bytes", "RAM that the prompt cache may use.").sample(cache.limit_bytes);
  out.gauge("prompt_cache_tokens", "Tokens in the prompt cache.").sample(cache.tokens);
}

}  // namespace

std::string metrics_report(const serve::EngineStatus& status) {
  Exposition out;
  out.gauge("ready", "Whether the model has loaded once.").sample(status.model != nullptr);
  out.gauge("loaded", "Whether it is loaded now.").sample(status.phase == serve::LoadStatus::Phase::loaded);
  out.gauge("uptime_seconds", "Time since start-up.").sample(status.uptime_seconds);
  add_requests(out, status);
  if (status.model == nullptr) return out.take();

  const backend::BackendStatus& backend = status.activity.backend;
  out.gauge("info", "The version, model and device.");
  out.sample(1, fmt::format("{},{},{}", label("version", settings::version()),
                            label("model", status.model->name), label("device", backend.device())));
  out.gauge("draft_layer", "Whether a draft layer makes drafts.").sample(status.activity.draft_layer);
  add_steps(out, backend.step_times);
  out.counter("repeated_steps_total", "Steps that ran again, since the CPU was late.")
      .sample(backend.repeated_steps);
  add_experts(out, backend);
  if (backend.has_gpu()) add_cards(out, backend.cards);
  add_memory(out, status.activity);
  return out.take();
}

}  // namespace strata::control
