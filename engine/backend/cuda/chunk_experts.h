// The experts of a prefill chunk, layer by layer.
//
// A layer's choices are sorted by expert and worked off in rounds: first the resident experts, then the
// absent ones as they come through the ring. A long chunk uses nearly every expert, so all the absent ones
// are requested before it starts.
//
// A short chunk requests those that its router has chosen, and keeps them where they are hotter than a
// resident. While its mixers run, the link prefetches likely ones. Its experts with few rows take the
// arithmetic of kernels/exact.h, so that the CPU can compute some while the link fetches the others. Where an
// expert comes from or runs changes no bit.
#pragma once

#include <deque>
#include <map>

#include "engine/backend/cuda/activations.h"
#include "engine/backend/cuda/cpu_share.h"
#include "engine/backend/cuda/ring.h"
#include "engine/backend/cuda/slab_memory.h"
#include "engine/backend/expert_cache/chunk_prefetch.h"
#include "engine/backend/expert_cache/residency.h"

namespace strata::cuda {

// The shortest long chunk.
int long_chunk_tokens(const model::Shape& shape);

struct ChunkOptions {
  // These two decide the arithmetic.
  bool quantized = false;  // the activations; otherwise all experts take them in F16, on the GPU
  bool fused = false;      // for the layers whose formats allow it

  int prefetch_depth = 2;
  double pcie_frac = 1;
  bool pcie_frac_is_set = true;  // otherwise it is only an estimate
};

// A layer's choices in order of expert, and its rounds' work. It exists in mapped memory and on the GPU.
struct ChunkLists {
  ChunkLists(Arena& arena, const model::Shape& shape, size_t rows);

  int* inputs;   // the row that made each choice
  int* outputs;  // its place in Activations::results
  uint8_t* rounds;
};

struct ChunkExpertScratch {
  ChunkExpertScratch(Arena& arena, const model::Shape& shape, int rows, size_t ring_segment_bytes);

  ChunkLists lists;
  GroupPair* input_pairs;
  QuantizedValues input;  // only for a short chunk
  size_t segment_bytes;
  uint8_t* ring;
};

class ChunkExperts {
 public:
  struct Context {
    const DeviceModel& model;
    const LaunchContext& launch;
    backend::Residency& residency;
    const SlabMemory& slabs;
    Ring& ring;
    backend::ChunkPrefetch& prefetch;
    CpuShare& cpu;
    ChunkOptions options;
    const Activations& activations;
    const ChunkExpertScratch& scratch;
    uint8_t* mapped;  // room for ChunkLists
    int rows;
  };

  // Starts the stream of experts for a long chunk, from that layer on. Nothing else may change the cache
  // while this lives.
  ChunkExperts(const Context& context, int first_layer);

  // Enqueues what needs no choices. Call it before `run`.
  void quantize_input(int layer) const;
  // Enqueues the routed experts for the input. The GPU must have finished the previous layer's.
  void run(int layer, const backend::Choices& choices);

 private:
  // Entries of a layer's order of experts, and where each of them is on the GPU.
  struct Round {
    backend::Range entries;
    std::vector<const uint8_t*> weights;
    std::vector<std::pair<uint8_t*, const uint8_t*>>
        kept;  // slots of the cache, and their experts in the ring
  };

  struct Plan {
    int layer = 0;
    std::vector<int> order;  // of the experts: the resident ones, the prefetched ones, and the others
    Round resident;
    // A prefetched round is the first, even if the router has chosen none of it.
    std::deque<Round> requested;
    backend::Range shared;    // the last entries, which the link and the CPU divide
    std::vector<int> starts;  // of each entry's choices

    // The entries that must come over the link, and have not been asked for.
    [[nodiscard]] backend::Range unrequested() const {
      return {(requested.empty() ? resident : requested.back()).entries.end, shared.first};
    }
  };

  [[nodiscard]] backend::ExpertId id_of(int layer, int expert) const {
    return layer * shape_.mixture.experts + expert;
  }
  [[nodiscard]] bool has_few_rows(int uses) const;
  [[nodiscard]] Plan order_experts(int layer, std::span<const int> uses) const;
  void request(Plan& plan, backend::Range entries, std::span<const int> uses) const;
  void upload_choices(Plan& plan, const backend::Choices& choices);
  void run_short(int layer, const backend::Choices& choices);
  void prefetch(int layer);
  void take_prefetched(Plan& plan, std::span<const int> uses);
  void compute(const Plan& plan, const Round& round);
  void run_fused(const ExpertLayout& layout, const FusedBatches& batches) const;
  void run_unfused(const ExpertLayout& layout, const FusedBatches& batches, backend::Range choices) const;

  Context at_;
  const model::Shape& shape_;
  const bool streams_;
  const ChunkLists host_;
  Arena rounds_;                                            // what the current layer has taken of the lists
  std::map<backend::ExpertId, const uint8_t*> prefetched_;  // the ring's next round
  std::deque<Plan> planned_;                                // the remaining layers of a long chunk
};

}  // namespace strata::cuda
