// A model that is loaded and ready to compute, on the CPU alone or on a GPU with the CPU's help.
//
// A back end holds `sequences` conversations of up to `context` tokens. A sequence only grows, one
// position after another, and a row at position 0 starts it afresh.
//
// Owned by the decode thread: no other thread may call it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/mailbox.h"
#include "kernels/sampling.h"

namespace strata {

// What to do with one row's logits.
struct Readout {
  Sampler sampler;
  std::span<const Adjustment> adjustments;
  std::span<const uint32_t> allowed;  // bit t % 32 of word t / 32 allows token t; empty allows all
  std::span<float> logits;            // receives all the logits, unless it is empty
  Choice choice;                      // the result
};

struct Row {
  int sequence = 0;
  std::span<const Token> text;  // the sequence from its start, ending with this row's token
  Readout* readout = nullptr;   // null when the logits are not wanted

  [[nodiscard]] Token token() const { return text.back(); }
  [[nodiscard]] int position() const { return static_cast<int>(text.size()) - 1; }
};

// One line of the memory plan.
struct MemoryUse {
  std::string name;
  uint64_t bytes = 0;
};

// Where decode steps have found their routed experts since start-up.
struct ExpertCounts {
  uint64_t hits = 0;
  uint64_t pcie_misses = 0;
  uint64_t cpu_misses = 0;
};

struct BackendStatus {
  std::string device;              // "cpu" or "cuda:N"
  std::string device_name;         // the GPU's; empty on the CPU
  std::string cpu_kernels;         // "scalar", "avx2" or "avx512"
  std::vector<std::string> notes;  // every fallback in force, with its reason
  int pool_workers = 0;
  std::vector<MemoryUse> ram;
  std::vector<MemoryUse> vram;
  uint64_t vram_budget_bytes = 0;
  int experts = 0;           // routed experts in the model
  int resident_experts = 0;  // of those, in GPU memory
  double pcie_frac = 0;
  ExpertCounts expert_counts;
};

// `decode` and `prefill` throw DeviceFault if the back end is lost. After any other Error the rows'
// sequences must start afresh.
class Backend {
 public:
  virtual ~Backend() = default;

  // One step over 1 to kMaxWindow rows. The rows of a sequence stand together, in order of position.
  // A row's logits do not depend on the other rows.
  virtual void decode(std::span<const Row> window) = 0;

  // Reads 1 to chunk_tokens() consecutive rows of one sequence's prompt.
  virtual void prefill(std::span<const Row> chunk) = 0;

  [[nodiscard]] virtual int context() const = 0;
  [[nodiscard]] virtual int chunk_tokens() const = 0;
  [[nodiscard]] virtual BackendStatus status() const = 0;
};

}  // namespace strata
