// Reads the n-gram rows of prefill chunks beside the GPU's work: a chunk's own while its first layers run,
// and the next chunk's while the rest do.
#pragma once

#include <future>
#include <thread>

#include "engine/backend/backend.h"
#include "engine/model/ngrams.h"

namespace strata::cuda {

class ChunkNgrams {
 public:
  // `table` must outlive it.
  ChunkNgrams(const model::NgramTable& table, CpuSet cpus) : table_(table), cpus_(std::move(cpus)) {}

  // See Backend::expect_chunk.
  void expect(std::span<const Token> text, int from);

  // The rows of text[from] onwards.
  struct Batch {
    std::vector<Token> text;
    int from = 0;
    std::shared_future<std::vector<uint8_t>> rows;
    std::jthread reader;  // Last, since its destructor stops it and waits.

    [[nodiscard]] bool arrives_within(std::chrono::milliseconds time) const {
      return rows.wait_for(time) == std::future_status::ready;
    }
  };

  // Null for a model without n-grams.
  std::unique_ptr<Batch> begin(std::span<const backend::Row> chunk);
  // Waits for the rows, and throws an Error if they could not be read.
  void deliver(const Batch& batch, uint8_t* rows);

 private:
  void start(Batch& batch) const;

  const model::NgramTable& table_;
  CpuSet cpus_;
  std::unique_ptr<Batch> expected_;
  std::unique_ptr<Batch> read_ahead_;
};

}  // namespace strata::cuda
