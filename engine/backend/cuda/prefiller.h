// Reads a chunk of a prompt through one card's layers, in scratch memory borrowed from the expert cache.
#pragma once

#include <map>

#include "engine/backend/cuda/chunk_experts.h"
#include "engine/backend/cuda/chunk_ngrams.h"
#include "engine/backend/cuda/head.h"
#include "engine/backend/expert_cache/residency.h"
#include "engine/base/platform/cpu_plan.h"

namespace strata::cuda {

class Prefiller {
 public:
  // `head` is null on a card before the last. The arguments must outlive the prefiller.
  Prefiller(const DeviceModel& model, Head* head, SlabMemory& slabs, backend::Residency& residency,
            backend::CpuExpertServer& server, int most_rows, const CpuPlan& cpus);

  // The least. A chunk takes a longer ring if the cache has room for it.
  static size_t scratch_bytes(const model::Shape& shape, const backend::ExpertSizes& sizes, int context,
                              int rows);

  // See Backend::prefill_until. A paused chunk's residual stays in the scratch memory until another chunk
  // needs that, so the cache must not take it back without `vacate`.
  bool read(std::span<const backend::Row> chunk, const ChunkOptions& options, const backend::Pause& pause);
  [[nodiscard]] bool any_paused() const { return !paused_.empty(); }
  void abandon(int sequence) { paused_.erase(sequence); }
  // Moves the residual to RAM.
  void vacate();

  // On a card before the last, a chunk that has been read stays paused until this is called, straight after a
  // `read`. It returns the residual, which lasts until the next call.
  std::span<uint8_t> hand_over(int sequence) { return paused_.extract(sequence).mapped().residual; }
  // On a card after the first, this comes before a chunk's `read`. It returns the room for that residual.
  std::span<uint8_t> take_over(std::span<const backend::Row> chunk);

  // Has the disk fetch the n-gram rows of text[from] onwards, in the background.
  void read_ahead(std::span<const Token> text, int from) { ngrams_.expect(text, from); }

 private:
  class ChunkPass;

  struct Scratch {
    Scratch(Arena& arena, const model::Shape& shape, int context, int row_count, size_t ring_segment_bytes);

    RowInfo* rows;
    Activations activations;

    ChunkExpertScratch experts;
  };

  struct HostSide {
    HostSide(Arena& arena, const DeviceModel& model, size_t row_count);

    RowInfo* rows;
    TokenRows tokens;
    int* chosen;  // [rows][used], of the current layer
    uint8_t* lists;
  };

  struct Progress {
    int layer = 0;  // the next
    std::unique_ptr<ChunkNgrams::Batch> ngrams;
    std::vector<std::vector<backend::ExpertId>> latest_choices;  // of each of the chunk's last rows
    std::span<uint8_t> residual;                                 // while it is in the scratch memory
    HostMemory moved_residual;
  };

  [[nodiscard]] size_t ring_segment_bytes(int rows) const;
  Progress begin(std::span<const backend::Row> chunk);
  Scratch borrow_scratch(int rows, Progress& progress);
  bool run(std::span<const backend::Row> chunk, const Scratch& scratch, const ChunkOptions& options,
           const backend::Pause& pause, Progress& progress);

  const DeviceModel& model_;
  Head* head_;
  const SlabMemory& slabs_;
  backend::Residency& residency_;
  LaunchContext launch_;
  Ring ring_;
  backend::ChunkPrefetch prefetch_;
  CpuShare cpu_;
  Mapped<HostSide> host_;
  Event routed_ = make_event();
  ChunkNgrams ngrams_;
  std::map<int, Progress> paused_;  // by sequence
};

}  // namespace strata::cuda
