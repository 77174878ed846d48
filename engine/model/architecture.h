// The model families that Strata runs: the order of their layers, and what their files leave unsaid.
#pragma once

#include <string_view>

#include "engine/model/operations.h"

namespace strata {

struct Architecture {
  std::string_view name;  // general.architecture
  void (*run)(const Weights&, Operations&) = nullptr;
  void (*guess)(const DraftLayer&, Operations&) = nullptr;  // null in a family without a draft layer
  bool routed = false;           // has a router and experts, rather than one feed-forward network
  bool hybrid = false;           // has DeltaNet layers, gated attention and a shared expert
  bool hyper_connected = false;  // has several streams, an indexer and n-grams
  bool normed_heads = false;     // normalises queries and keys
  bool adjacent_pairs = false;   // see Rope
  std::string_view mixture_norm = "ffn_norm";
};

// Null for a family that Strata does not run.
const Architecture* find_architecture(std::string_view name);

// For messages: "qwen4exp, qwen35moe, ...".
std::string architecture_names();

}  // namespace strata
