// What the settings ask of a back end. An empty optional means "auto".
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

namespace strata::gguf {
class Files;
}

namespace strata::model {
class Tower;
}

namespace strata::backend {

struct DeviceChoice {
  enum class Kind { automatic, cpu, cuda };
  Kind kind = Kind::automatic;
  std::vector<int> ordinals{0};  // of the cards, in the order of their layers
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

// How far a step may run ahead on drafts. Neither changes a logit.
struct DraftLimits {
  int most = 3;        // for one request in one step; 0 turns drafts off
  double min_p = 0.5;  // the draft layer goes on only from a draft to which it gave this probability

  bool operator==(const DraftLimits&) const = default;
};

enum class KvFormat { f16, int8 };

struct BackendOptions {
  DeviceChoice device;
  std::optional<int> context;
  std::optional<double> yarn_factor;
  int sequences = 1;
  std::vector<std::optional<uint64_t>>
      vram_budgets;                 // in bytes: none, one for all the cards, or one for each
  std::vector<int> layer_split;     // the cards' shares of the layers; empty is "auto"
  uint64_t ram_bytes = UINT64_MAX;  // the back end's part of the RAM budget
  std::optional<int> prefill_chunk;
  bool callback_warmup = true;
  Placement placement;
  KvFormat kv = KvFormat::f16;
  bool pf_fused = true;
  // How much each expert has been used in earlier runs, layer after layer. Ignored unless the length fits.
  std::vector<float> use_profile;
  std::filesystem::path draft_model;               // empty takes the model's own draft layer, if it has one
  std::shared_ptr<const gguf::Files> draft_files;  // draft_model, if the caller has it open already
  bool own_draft_layer = true;                     // whether one in the model's file may be loaded
  std::shared_ptr<const model::Tower> tower;       // null for a model that is to read no images

  [[nodiscard]] std::optional<uint64_t> vram_budget(size_t card) const {
    return vram_budgets.empty() ? std::nullopt : vram_budgets.at(vram_budgets.size() > 1 ? card : 0);
  }
};

// The context that "auto" aims for.
inline constexpr int kDefaultContext = 65536;

}  // namespace strata::backend
