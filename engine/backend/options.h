// What the settings ask of a back end. An empty optional means "auto".
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace strata {

struct DeviceChoice {
  enum class Kind { automatic, cpu, cuda };
  Kind kind = Kind::automatic;
  int ordinal = 0;
};

// The expert cache's limit. With neither field set it takes what the VRAM budget leaves.
struct CacheLimit {
  std::optional<int> slots;
  std::optional<uint64_t> bytes;

  bool operator==(const CacheLimit&) const = default;
};

// Settings that move work between the GPU, the link and the CPU. None of them changes a logit.
struct Placement {
  CacheLimit expert_cache;
  std::optional<double> pcie_frac;
  std::optional<int> pool_workers;
  bool expert_cache_per_layer = false;
  int adapt_every = 1;  // steps; 0 freezes the cache
  int adapt_swaps = 128;
  double adapt_decay = 0.995;
  std::optional<bool> adapt_overlap;
  std::optional<bool> pf_prefetch_one;

  bool operator==(const Placement&) const = default;
};

enum class KvFormat { f16, int8 };

struct BackendOptions {
  DeviceChoice device;
  std::optional<int> context;
  int sequences = 1;
  std::optional<uint64_t> vram_budget_bytes;
  std::optional<int> prefill_chunk;
  bool callback_warmup = true;
  Placement placement;
  KvFormat kv = KvFormat::f16;
  bool pf_fused = true;
  // How much each expert has been used in earlier runs, layer after layer. Ignored unless the length fits.
  std::vector<float> use_profile;
};

// Told how many more bytes of the model have been read, and how many there are in all. Called from
// any loading thread. Loading stops if it throws.
using LoadProgress = std::function<void(uint64_t more_bytes, uint64_t total_bytes)>;

// The context that "auto" aims for.
inline constexpr int kDefaultContext = 65536;

}  // namespace strata
