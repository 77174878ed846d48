#include "daemon/control/reports.h"

#include <unistd.h>

#include <fstream>

#include "engine/base/units.h"
#include "engine/json/writer.h"
#include "engine/platform/threads.h"
#include "engine/settings/settings.h"

namespace strata::control {
namespace {

// 0 if the kernel does not tell.
uint64_t anonymous_bytes() {
  constexpr std::string_view kLabel = "RssAnon:";
  std::ifstream file("/proc/self/status");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(kLabel)) return std::stoull(line.substr(kLabel.size())) * kKiB;
  }
  return 0;
}

void write_model(json::Writer& out, const ServedModel& model) {
  out.begin_object().field("name", model.name).field("path", model.path.string());
  out.field("architecture", model.architecture)
      .field("vocabulary", model.vocabulary)
      .field("context", model.context);
  out.end();
}

void write_memory(json::Writer& out, const std::vector<MemoryUse>& plan) {
  out.begin_array();
  for (const MemoryUse& use : plan)
    out.begin_object().field("name", use.name).field("bytes", use.bytes).end();
  out.end();
}

void write_backend(json::Writer& out, const BackendStatus& backend) {
  out.begin_object().field("device", backend.device).field("device_name", backend.device_name);
  out.field("cpu_kernels", backend.cpu_kernels).field("pool_workers", backend.pool_workers);
  out.field("notes", backend.notes);
  write_memory(out.key("ram"), backend.ram);
  write_memory(out.key("vram"), backend.vram);
  out.field("vram_budget_bytes", backend.vram_budget_bytes);
  out.field("experts", backend.experts).field("resident_experts", backend.resident_experts);
  out.field("pcie_frac", backend.pcie_frac);

  const ExpertCounts& counts = backend.expert_counts;
  out.key("expert_counts").begin_object().field("hits", counts.hits);
  out.field("pcie_misses", counts.pcie_misses).field("cpu_misses", counts.cpu_misses).end();
  out.end();
}

void write_running(json::Writer& out, const std::optional<Progress>& running) {
  if (!running) {
    out.value(nullptr);
    return;
  }
  out.begin_object().field("prompt_tokens", running->prompt_tokens);
  out.field("prompt_tokens_read", running->prompt_tokens_read);
  out.field("generated_tokens", running->generated_tokens).field("max_tokens", running->max_tokens);
  out.field("seconds", std::chrono::duration<double>(Clock::now() - running->started).count()).end();
}

void write_totals(json::Writer& out, const Totals& totals) {
  out.begin_object();
  out.field("completed", totals.completed)
      .field("cancelled", totals.cancelled)
      .field("failed", totals.failed);
  out.field("prompt_tokens", totals.prompt_tokens).field("prompt_ms", totals.prompt_ms);
  out.field("generated_tokens", totals.generated_tokens).field("generated_ms", totals.generated_ms);
  out.end();
}

}  // namespace

std::string status_report(const EngineStatus& status) {
  json::Writer out;
  out.begin_object().field("version", version()).field("pid", ::getpid());
  out.field("uptime_seconds", status.uptime_seconds).field("load_seconds", status.load_seconds);
  out.field("anonymous_bytes", anonymous_bytes());
  if (status.model == nullptr) {
    out.field("state", "loading").key("loading").begin_object();
    out.field("loaded_bytes", status.loaded_bytes).field("total_bytes", status.total_bytes).end();
    out.field("model", nullptr).field("backend", nullptr);
  } else {
    out.field("state", "ready").field("loading", nullptr);
    write_model(out.key("model"), *status.model);
    write_backend(out.key("backend"), status.activity.backend);
  }
  out.key("queue")
      .begin_object()
      .field("waiting", status.queue.waiting)
      .field("capacity", status.queue.capacity)
      .end();
  write_running(out.key("running"), status.activity.running);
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

}  // namespace strata::control
