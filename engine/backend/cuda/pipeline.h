// Reads a prompt's chunks through all the stages, so that the cards work on successive chunks at once.
//
// It goes in rounds. In each, every stage that has a chunk reads it, the first of them on the decode thread
// and the others on threads of their own. Then each residual moves to the next card, by way of pinned RAM.
#pragma once

#include <deque>
#include <map>

#include "engine/backend/cuda/stage.h"
#include "engine/base/platform/task_thread.h"

namespace strata::cuda {

class Pipeline {
 public:
  // `stages` must outlive it.
  Pipeline(Stages stages, const CpuSet& housekeeping);

  // With more, the cards would idle less at the start and the end, but a cancellation would lose more work.
  [[nodiscard]] int passes_at_once() const {
    return stages_.size() == 1 ? 1 : 3 * static_cast<int>(stages_.size());
  }

  // See Backend::expect_chunk and ::prefill_until.
  void expect(std::span<const Token> text, int from);
  bool read(std::span<const backend::Row> rows, const backend::Chunking& chunking,
            const backend::Pause& pause);
  [[nodiscard]] bool is_paused(int sequence) const { return passed_.contains(sequence); }
  void abandon(int sequence) noexcept;

 private:
  using Chunk = std::span<const backend::Row>;

  // One stage's part of a round.
  struct Work {
    size_t stage;
    Chunk chunk;
    bool done = false;
  };

  [[nodiscard]] std::vector<Work> plan_round(std::span<const Chunk> chunks,
                                             std::span<const size_t> passed) const;
  // Returns whether `pause` has said yes.
  bool run_round(std::span<Work> round, const backend::Pause& pause);
  void hand_over(const Work& work);

  Stages stages_;
  MappedMemory buffer_;
  std::deque<TaskThread> threads_;
  // By sequence, and then by stage: the chunks that have left it.
  std::map<int, std::vector<size_t>> passed_;
  std::vector<Token> expected_text_;
  int expected_from_ = 0;
};

}  // namespace strata::cuda
