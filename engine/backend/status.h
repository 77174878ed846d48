// What a back end tells about itself. Counts and times run from start-up.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace strata::backend {

// One line of the memory plan.
struct MemoryUse {
  std::string name;
  uint64_t bytes = 0;
};

// Where decode steps have found their routed experts.
struct ExpertCounts {
  uint64_t hits = 0;
  uint64_t pcie_misses = 0;
  uint64_t cpu_misses = 0;
  uint64_t disk_reads = 0;  // experts that the CPU had to read first

  ExpertCounts& operator+=(const ExpertCounts& more) {
    hits += more.hits;
    pcie_misses += more.pcie_misses;
    cpu_misses += more.cpu_misses;
    disk_reads += more.disk_reads;
    return *this;
  }
};

// Experts that adaptation has copied into the cache, beside those that steps fetched for themselves.
struct SwapCounts {
  uint64_t experts = 0;
  uint64_t bytes = 0;
};

// What the time of the decode steps has gone to. The parts add up to the whole.
struct StepTimes {
  uint64_t steps = 0;
  double gpu_seconds = 0;
  double cpu_wait_seconds =
      0;  // the GPU had only the CPU's experts to wait for; without a GPU, the whole step
  double pcie_wait_seconds = 0;  // the GPU had only fetched experts left to do
  double disk_wait_seconds = 0;  // the GPU waited for experts or n-grams to be read
  double swap_seconds = 0;       // between steps: choosing swaps, and copying them unless they overlap
  double host_seconds = 0;       // the rest: preparing and launching steps, and reading their results
};

// Something that the back end turns on or off, and why.
struct Decision {
  bool on = false;
  std::string reason = "there is no GPU";  // for people
  bool by_setting = false;                 // A setting decided it, and not the back end.

  static Decision from_setting(bool on) { return {on, "by setting", true}; }

  bool operator==(const Decision&) const = default;
};

// One GPU, and its run of the layers.
struct CardStatus {
  int ordinal = 0;
  std::string name;
  int first_layer = 0;
  int layers = 0;  // with the draft layer
  std::vector<MemoryUse> vram;
  uint64_t vram_budget_bytes = 0;
  int experts = 0;
  int resident_experts = 0;
  double pcie_frac = 0;
  ExpertCounts expert_counts;

  [[nodiscard]] std::string device() const { return "cuda:" + std::to_string(ordinal); }
};

// With several cards the figures are their sums, and `pcie_frac` is their mean.
struct BackendStatus {
  std::vector<CardStatus> cards;   // empty on the CPU
  std::string device_name;         // theirs, joined by " + "
  std::string cpu_kernels;         // "scalar", "avx2" or "avx512"
  std::vector<std::string> notes;  // every fallback in force, with its reason
  int pool_workers = 0;
  int most_pool_workers = 0;
  std::vector<MemoryUse> ram;
  std::vector<MemoryUse> vram;
  uint64_t ram_budget_bytes = 0;
  uint64_t vram_budget_bytes = 0;
  int experts = 0;              // routed experts in the model
  int resident_experts = 0;     // of those, in GPU memory
  int disk_experts = 0;         // of those, neither there nor in RAM
  uint64_t disk_bytes = 0;      // of experts that have been read since the model was loaded
  uint64_t repeated_steps = 0;  // since the host was late
  double pcie_frac = 0;
  ExpertCounts expert_counts;
  ExpertCounts short_prompt_counts;  // of the chunks that fetch only what they need
  SwapCounts swaps;
  StepTimes step_times;
  Decision overlap;
  int prefill_chunk = 0;
  Decision fused_prefill;
  Decision prefetch_one;  // off is a depth of two

  [[nodiscard]] bool has_gpu() const { return !cards.empty(); }
  // As the setting has it: "cpu", "cuda:0" or "cuda:0,cuda:1".
  [[nodiscard]] std::string device() const {
    std::string list;
    for (const CardStatus& card : cards) list += (list.empty() ? "" : ",") + card.device();
    return has_gpu() ? list : "cpu";
  }
};

// From what each card tells about its memory, its experts and its decisions.
BackendStatus status_of_cards(std::span<const BackendStatus> cards);

// One layer of the expert cache.
struct LayerResidency {
  uint64_t expert_bytes = 0;
  std::vector<bool> resident;      // by expert
  std::vector<bool> on_disk;       // by expert: neither resident nor in RAM
  std::vector<float> recent_uses;  // by expert: the use count, as it has decayed
  ExpertCounts counts;
  uint64_t swaps = 0;
};

}  // namespace strata::backend
