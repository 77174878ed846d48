#include "engine/backend/cuda/chunk_ngrams.h"

#include <algorithm>

#include "engine/base/platform/threads.h"

namespace strata::cuda {

void ChunkNgrams::expect(std::span<const Token> text, int from) {
  if (table_.token_bytes() > 0)
    expected_ = std::make_unique<Batch>(std::vector(text.begin(), text.end()), from);
}

// What was read ahead stays if this chunk is of another prompt.
std::unique_ptr<ChunkNgrams::Batch> ChunkNgrams::begin(std::span<const backend::Row> chunk) {
  if (table_.token_bytes() == 0) return nullptr;
  const std::span<const Token> text = chunk.back().text;
  const int from = chunk.front().position();
  if (read_ahead_ && read_ahead_->from == from && std::ranges::equal(read_ahead_->text, text))
    return std::move(read_ahead_);
  auto batch = std::make_unique<Batch>(std::vector(text.begin(), text.end()), from);
  start(*batch);
  return batch;
}

void ChunkNgrams::deliver(const Batch& batch, uint8_t* rows) {
  std::ranges::copy(batch.rows.get(), rows);
  if (!expected_) return;
  read_ahead_ = std::move(expected_);
  start(*read_ahead_);
}

void ChunkNgrams::start(Batch& batch) const {
  std::packaged_task task(
      [this, text = std::span<const Token>(batch.text), from = batch.from](const std::stop_token& stop) {
        place_this_thread(ThreadRole::loader, cpus_);
        std::vector<std::span<const Token>> texts;
        for (size_t end = from + 1; end <= text.size(); ++end) texts.push_back(text.first(end));
        std::vector<uint8_t> rows(texts.size() * table_.token_bytes());
        table_.read(texts, rows.data(), cpus_, stop);
        return rows;
      });
  batch.rows = task.get_future();
  batch.reader = std::jthread(std::move(task));
}

}  // namespace strata::cuda
