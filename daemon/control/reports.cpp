#include "daemon/control/reports.h"

#include <unistd.h>

#include <array>

#include "engine/base/json/writer.h"
#include "engine/base/platform/cgroup.h"
#include "engine/base/platform/threads.h"
#include "engine/base/units.h"
#include "engine/settings/table.h"

namespace strata::control {
namespace {

// 0 if the kernel does not tell.
uint64_t anonymous_bytes() { return labelled_number("/proc/self/status", "RssAnon:").value_or(0) * kKiB; }

void write_counts(json::Writer& out, const backend::ExpertCounts& counts) {
  out.field("hits", counts.hits)
      .field("pcie_misses", counts.pcie_misses)
      .field("cpu_misses", counts.cpu_misses)
      .field("disk_reads", counts.disk_reads);
}

void write_decision(json::Writer& out, const backend::Decision& decision) {
  out.begin_object().field("on", decision.on).field("reason", decision.reason).end();
}

void write_step_times(json::Writer& out, const backend::StepTimes& times) {
  out.begin_object().field("steps", times.steps).field("gpu_seconds", times.gpu_seconds);
  out.field("cpu_wait_seconds", times.cpu_wait_seconds).field("pcie_wait_seconds", times.pcie_wait_seconds);
  out.field("disk_wait_seconds", times.disk_wait_seconds);
  out.field("swap_seconds", times.swap_seconds).field("host_seconds", times.host_seconds).end();
}

void write_prompt_cache(json::Writer& out, const serve::PromptCacheStatus& cache) {
  out.begin_object().field("limit_bytes", cache.limit_bytes).field("bytes", cache.bytes);
  out.field("disk_bytes", cache.disk_bytes).field("images_encoded", cache.images_encoded);
  out.field("conversations", cache.conversations)
      .field("states", cache.states)
      .field("tokens", cache.tokens)
      .end();
}

void write_layer(json::Writer& out, const backend::LayerResidency& layer) {
  write_counts(out.begin_object(), layer.counts);
  out.field("swaps", layer.swaps).field("expert_bytes", layer.expert_bytes);
  out.key("resident").begin_array();
  for (const bool resident : layer.resident) out.value(resident);
  out.end().key("on_disk").begin_array();
  for (const bool on_disk : layer.on_disk) out.value(on_disk);
  out.end().field("recent_uses", layer.recent_uses).end();
}

void write_model(json::Writer& out, const serve::ServedModel& model) {
  out.begin_object().field("name", model.name).field("path", model.path.string());
  out.field("architecture", model.architecture)
      .field("vocabulary", model.vocabulary)
      .field("context", model.context.load());
  out.field("images", model.obstacle_to_images().empty()).end();
}

void write_memory(json::Writer& out, const std::vector<backend::MemoryUse>& plan) {
  out.begin_array();
  for (const backend::MemoryUse& use : plan)
    out.begin_object().field("name", use.name).field("bytes", use.bytes).end();
  out.end();
}

void write_cards(json::Writer& out, const std::vector<backend::CardStatus>& cards) {
  out.begin_array();
  for (const backend::CardStatus& card : cards) {
    out.begin_object().field("device", card.device()).field("name", card.name);
    out.field("first_layer", card.first_layer).field("layers", card.layers);
    write_memory(out.key("vram"), card.vram);
    out.field("vram_budget_bytes", card.vram_budget_bytes).field("pcie_frac", card.pcie_frac);
    out.field("experts", card.experts).field("resident_experts", card.resident_experts);
    write_counts(out.key("expert_counts").begin_object(), card.expert_counts);
    out.end().end();
  }
  out.end();
}

void write_backend(json::Writer& out, const backend::BackendStatus& backend) {
  out.begin_object().field("device", backend.device()).field("device_name", backend.device_name);
  out.field("cpu_kernels", backend.cpu_kernels).field("pool_workers", backend.pool_workers);
  out.field("notes", backend.notes);
  write_cards(out.key("cards"), backend.cards);
  write_memory(out.key("ram"), backend.ram);
  write_memory(out.key("vram"), backend.vram);
  out.field("ram_budget_bytes", backend.ram_budget_bytes)
      .field("vram_budget_bytes", backend.vram_budget_bytes);
  out.field("experts", backend.experts).field("resident_experts", backend.resident_experts);
  out.field("disk_experts", backend.disk_experts).field("disk_bytes", backend.disk_bytes);
  out.field("pcie_frac", backend.pcie_frac).field("repeated_steps", backend.repeated_steps);

  write_counts(out.key("expert_counts").begin_object(), backend.expert_counts);
  write_counts(out.end().key("short_prompt_counts").begin_object(), backend.short_prompt_counts);
  out.end().field("most_pool_workers", backend.most_pool_workers);
  out.key("swaps")
      .begin_object()
      .field("experts", backend.swaps.experts)
      .field("bytes", backend.swaps.bytes)
      .end();
  write_step_times(out.key("step_times"), backend.step_times);
  write_decision(out.key("overlap"), backend.overlap);
  out.field("prefill_chunk", backend.prefill_chunk);
  write_decision(out.key("fused_prefill"), backend.fused_prefill);
  out.key("prefetch").begin_object().field("depth", backend.prefetch_one.on ? 1 : 2);
  out.field("reason", backend.prefetch_one.reason).end();
  out.end();
}

void write_running(json::Writer& out, const std::optional<serve::RequestProgress>& running) {
  if (!running) {
    out.value(nullptr);
    return;
  }
  out.begin_object().field("prompt_tokens", running->prompt_tokens);
  out.field("prompt_tokens_read", running->prompt_tokens_read).field("cached_tokens", running->cached_tokens);
  out.field("generated_tokens", running->generated_tokens).field("max_tokens", running->max_tokens);
  out.field("seconds", std::chrono::duration<double>(serve::Clock::now() - running->started).count()).end();
}

void write_phase(json::Writer& out, const serve::LoadStatus& status) {
  constexpr std::array kStates = {"loading", "ready", "unloading", "unloaded"};
  out.field("state", kStates[static_cast<size_t>(status.phase)]).key("loading");
  if (status.phase != serve::LoadStatus::Phase::loading) {
    out.value(nullptr);
    return;
  }
  out.begin_object()
      .field("loaded_bytes", status.loaded_bytes)
      .field("total_bytes", status.total_bytes)
      .end();
}

void write_totals(json::Writer& out, const serve::Totals& totals) {
  out.begin_object();
  out.field("completed", totals.completed)
      .field("cancelled", totals.cancelled)
      .field("failed", totals.failed);
  out.field("prompt_tokens", totals.prompt_tokens).field("prompt_ms", totals.prompt_ms);
  out.field("cached_tokens", totals.cached_tokens);
  out.field("generated_tokens", totals.generated_tokens).field("generated_ms", totals.generated_ms);
  out.field("drafted_tokens", totals.drafted_tokens).field("accepted_tokens", totals.accepted_tokens);
  out.end();
}

}  // namespace

std::string status_report(const serve::EngineStatus& status, const std::optional<std::string>& url) {
  json::Writer out;
  out.begin_object().field("version", settings::version()).field("pid", ::getpid()).field("url", url);
  out.field("uptime_seconds", status.uptime_seconds).field("load_seconds", status.load_seconds);
  out.field("anonymous_bytes", anonymous_bytes());
  write_phase(out, status);
  if (status.model == nullptr) {
    out.field("model", nullptr).field("backend", nullptr).field("prompt_cache", nullptr);
  } else {
    write_model(out.key("model"), *status.model);
    write_backend(out.key("backend"), status.activity.backend);
    write_prompt_cache(out.key("prompt_cache"), status.activity.prompt_cache);
  }
  out.key("queue")
      .begin_object()
      .field("waiting", status.queue.waiting)
      .field("capacity", status.queue.capacity)
      .end();
  const std::vector<serve::RequestProgress>& batch = status.activity.batch;
  write_running(out.key("running"), batch.empty() ? std::nullopt : std::optional(batch.front()));
  out.key("batch").begin_array();
  for (const serve::RequestProgress& request : batch) write_running(out, request);
  out.end().field("draft_layer", status.activity.draft_layer);
  out.field("calibrating", status.activity.calibrated_fraction);
  write_totals(out.key("totals"), status.activity.totals);
  return out.end().take();
}

std::string threads_report(const CpuPlan& plan) {
  json::Writer out;
  out.begin_object().key("plan").begin_object().field("decode", plan.decode);
  out.field("housekeeping", plan.housekeeping)
      .field("workers", plan.workers)
      .field("allowed", plan.allowed)
      .end();
  out.key("threads").begin_array();
  for (const ThreadInfo& thread : list_threads()) {
    out.begin_object().field("id", thread.id).field("name", thread.name);
    out.field("role", role_name(thread.role)).field("cpus", thread.cpus).end();
  }
  return out.end().end().take();
}

std::string settings_report(const settings::Settings& settings, const std::vector<std::string>& notes) {
  json::Writer out;
  out.begin_object().key("settings").begin_object();
  for (const settings::Setting& setting : settings::setting_table()) {
    out.key(setting.name).begin_object().field("value", settings.value(setting.name));
    out.field("origin", settings::origin_name(settings.origin(setting.name)));
    out.field("live", setting.live).field("changes_bits", setting.changes_bits).end();
  }
  return out.end().field("notes", notes).end().take();
}

std::string reload_report(const settings::Reloaded& reloaded) {
  json::Writer out;
  out.begin_object().field("applied", reloaded.applied).field("overridden", reloaded.overridden);
  return out.field("need_restart", reloaded.need_restart).end().take();
}

std::string residency_report(const backend::BackendStatus& backend,
                             const std::vector<backend::LayerResidency>& layers) {
  json::Writer out;
  out.begin_object().field("device", backend.device());
  out.field("experts", backend.experts).field("resident_experts", backend.resident_experts);
  write_counts(out, backend.expert_counts);
  out.field("swaps", backend.swaps.experts).field("swap_bytes", backend.swaps.bytes);
  write_cards(out.key("cards"), backend.cards);
  out.key("layers").begin_array();
  for (const backend::LayerResidency& layer : layers) write_layer(out, layer);
  return out.end().end().take();
}

std::string calibration_report(const serve::CalibrationResult& result) {
  constexpr std::array kVerdicts = {"control", "kept", "within noise", "slower", "no time", "left alone"};
  json::Writer out;
  out.begin_object().field("seconds", result.seconds).field("tokens_compared", result.tokens_compared);
  out.key("comparisons").begin_array();
  for (const serve::Comparison& line : result.comparisons) {
    out.begin_object().field("setting", line.setting).field("from", line.from).field("to", line.to);
    out.field("timed", line.prefill ? "prefill" : "decode").field("rounds", line.rounds);
    out.field("from_rate", line.from_rate).field("to_rate", line.to_rate);
    out.field("gain", line.gain).field("noise", line.noise);
    out.field("verdict", kVerdicts[static_cast<size_t>(line.verdict)]).field("reason", line.reason).end();
  }
  out.end().key("values").begin_object();
  for (const auto& [name, value] : result.values) out.field(name, value);
  return out.end().end().take();
}

}  // namespace strata::control
