// Reads a chunk of a prompt wholly on the GPU, in scratch memory borrowed from the expert cache.
//
// Each layer's choices are sorted by expert, so that one product serves all the rows that want an expert.
// The absent experts that the chunk uses stream through a ring, one half filling while the other is used.
// Where an expert comes from changes no bit.
#pragma once

#include <array>

#include "engine/cuda/activations.h"
#include "engine/cuda/head.h"
#include "engine/cuda/slab_memory.h"
#include "engine/experts/residency.h"
#include "kernels/cuda/product.h"

namespace strata::cuda {

class Prefiller {
 public:
  // The arguments must outlive the prefiller.
  Prefiller(const DeviceModel& model, Head& head, const SlabMemory& slabs, Residency& residency,
            int most_rows, const CpuSet& reading_cpus);

  static size_t scratch_bytes(const Shape& shape, const ExpertSizes& sizes, int context, int rows);

  void read(std::span<const Row> chunk);

 private:
  class ChunkPass;

  // A layer's choices in order of expert. Exists on both sides.
  struct Schedule {
    Schedule(Arena& arena, const Shape& shape, size_t rows);

    int* inputs;   // the row that made each choice
    int* outputs;  // its place in Activations::results
    ExpertBatch* batches;
    size_t bytes;
  };

  struct Scratch {
    Scratch(Arena& arena, const Shape& shape, const ExpertSizes& sizes, int context, int rows);

    RowInfo* rows;
    Activations activations;
    Half* rounded;  // the input of the latest product
    Schedule schedule;
    size_t ring_half_bytes;
    std::array<uint8_t*, 2> ring;
  };

  struct HostSide {
    HostSide(Arena& arena, const Shape& shape, size_t rows, size_t ngram_bytes);

    RowInfo* rows;
    uint8_t* ngram_rows;
    int* chosen;  // [rows][used], of the current layer
    uint8_t* schedule;
  };

  void read_ngrams(std::span<const Row> chunk);
  void count_uses(int rows);

  const DeviceModel& model_;
  Head& head_;
  const SlabMemory& slabs_;
  Residency& residency_;
  WeightReader reader_;
  Mapped<HostSide> host_;
  Event ring_filled_ = make_event();
  std::array<Event, 2> ring_used_ = {make_event(), make_event()};
  std::vector<std::vector<int>> latest_choices_;  // by layer: those of the chunk's last rows
};

}  // namespace strata::cuda
