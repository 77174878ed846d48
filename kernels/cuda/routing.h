// Chooses each row's experts and, in a decode step, where each of them runs.
#pragma once

#include "kernels/cuda/launch_context.h"

namespace strata::cuda {

// A row takes the `used` experts with the highest scores, ties going to the lower index, and weighs them by
// a softmax of those scores. A shared expert comes last, weighed by the sigmoid of its own score, or by 1.
struct Router {
  int experts = 0;
  int used = 0;
  bool has_shared = false;
  const float* scores = nullptr;         // [rows][experts]; null in a dense model, whose slices all weigh 1
  const float* shared_scores = nullptr;  // [rows]; this and the next two may be null
  const float* bias = nullptr;           // by expert, for its score
  const float* scales = nullptr;         // by expert, for its weight
  float* weights = nullptr;              // the result, [rows][places]

  [[nodiscard]] STRATA_INLINE int places() const { return used + (has_shared ? 1 : 0); }

  // For each row and expert, a byte for its place and two for the list of candidates.
  [[nodiscard]] size_t shared_bytes() const { return size_t{3} * kMaxWindow * experts; }
  [[nodiscard]] bool fits() const { return shared_bytes() <= kBlockSharedBytes - 4096; }
};

// `chosen` is [rows][used], and may be mapped.
void route_chunk(const LaunchContext& context, const Router& router, int rows, int* chosen);

// One routed expert of one layer, for run_experts.
struct alignas(32) ExpertJob {
  ExpertUse use;
  const uint8_t* source;  // in VRAM or pinned RAM; null if the CPU computes it
  uint8_t* cache_slot;    // a cache slot that receives a copy of a fetched expert, or null
  bool fetched;
  uint32_t arrived;  // 0; the kernel counts its blocks here
};

struct JobList {
  int count;
  uint32_t request;  // the mailbox's latest request; kept from step to step, like `carry`
  uint32_t carry;    // the remainder from rounding the link's share of the misses, out of kWholeShare
  ExpertJob jobs[kMaxWindow * kMostExpertsUsed];
};

// Empty cache slots of one size, to which the kernels may copy fetched experts. The host fills this in before
// each step.
struct SpareSlots {
  int count;
  int taken;
  uint8_t* slots[kMostSpares];
};

// What became of one choice, for the host to read after the step.
struct RoutedChoice {
  uint16_t expert;
  ExpertSource source;
  int8_t spare;  // which of the SpareSlots now holds the expert, or -1
};

// The GPU's clock, in nanoseconds. A time that does not apply to a layer equals `routed`.
struct LayerTimes {
  uint64_t routed;
  uint64_t resident;  // when those experts were done
  uint64_t fetched;
  uint64_t cpu_answered;
};

inline constexpr uint32_t kWholeShare = 1 << 16;

// The link's part of the misses.
struct LinkShare {
  uint32_t share;  // out of kWholeShare
  // If 0, the rounding is carried from layer to layer, so that the share is met. Otherwise the share stands
  // for the link's speed beside the CPU's, and each layer's misses are divided so that the last is done
  // soonest.
  uint32_t by_layer;
};

// Where one layer's experts are.
struct Dispatch {
  int layer = 0;
  int width = 0;
  const float* input = nullptr;  // [rows][width]
  // The layer's parts of two tables: each expert's address in VRAM, and in pinned RAM. Null if it has none.
  const uint8_t* const* resident = nullptr;
  const uint8_t* const* pinned = nullptr;
  const LinkShare* link = nullptr;
  SpareSlots* spares = nullptr;
  MailboxView mail;
  JobList* jobs = nullptr;
  RoutedChoice* routed_choices = nullptr;  // [rows][used]
  LayerTimes* times = nullptr;
  const uint32_t* stalled = nullptr;  // see HostWait
};

// Lists the layer's jobs, one for each distinct expert, and posts the CPU's share of the misses, with all
// those that are not pinned. A layer without any does not touch the mailbox.
void route_window(const LaunchContext& context, const Router& router, int rows, const Dispatch& dispatch);

struct TableEdit {
  uint64_t index;
  const uint8_t* slot;  // null takes the expert out
};

// Applies `*count` edits, each to another entry. `edits` may be mapped.
void edit_table(const LaunchContext& context, const uint8_t** table, const TableEdit* edits,
                const int* count);

}  // namespace strata::cuda
