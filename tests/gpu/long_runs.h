// Long runs of a model with many experts, while its settings change.
#pragma once

#include "engine/base/units.h"
#include "tests/gpu/written_model.h"
#include "tests/support/logits.h"
#include "tests/support/random.h"

namespace strata::test {

inline backend::Placement random_placement(Random& random, int experts) {
  const auto maybe = [&](auto value) { return random.below(4) == 0 ? std::nullopt : std::optional(value); };
  const backend::CacheLimit limits[] = {{},
                                        {.slots = random.below(experts)},
                                        {.slots = random.below(experts)},
                                        {.bytes = random.below(12) * kMiB}};
  return {.expert_cache = limits[random.below(4)],
          .pcie_frac = maybe(random.below(11) / 10.0),
          .pool_workers = maybe(random.below(8)),
          .expert_cache_per_layer = random.below(2) == 0,
          .adapt_every = random.below(4),
          .adapt_swaps = random.below(40),
          .adapt_decay = 0.5 + random.below(51) / 100.0,
          .adapt_overlap = maybe(random.below(3) > 0),
          .pf_prefetch_one = maybe(random.below(2) == 0)};
}

inline ModelSpec many_experts() {
  ModelSpec spec = quantised("qwen4exp", 2304);
  spec.experts = 96;
  spec.experts_used = 6;
  return spec;
}

// Single steps, with a chunk after every 500.
inline Logits mixed_run(backend::Backend& backend, std::span<const Token> tokens,
                        const std::function<void()>& before_step) {
  Logits logits(tokens.size() * kVocabulary);
  for (size_t done = 0; done < tokens.size();) {
    before_step();
    std::vector<backend::Readout> readouts(done % 550 == 0 ? 50 : 1);
    std::vector<backend::Row> rows;
    for (backend::Readout& readout : readouts) {
      readout.logits = std::span(logits).subspan(done * kVocabulary, kVocabulary);
      rows.push_back({0, tokens.first(++done), &readout});
    }
    rows.size() > 1 ? backend.prefill(rows) : backend.decode(rows);
  }
  return logits;
}

// The RAM in which the back end has slots for about that share of the experts.
inline uint64_t ram_for(const WrittenModel& model, double share,
                        const backend::BackendOptions& options = {}) {
  uint64_t bytes = 0;
  for (const backend::MemoryUse& use : model.on_gpu(options)->status().ram)
    bytes +=
        use.name == "experts" ? static_cast<uint64_t>(share * static_cast<double>(use.bytes)) : use.bytes;
  return bytes;
}

}  // namespace strata::test
