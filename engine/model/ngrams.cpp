#include "engine/model/ngrams.h"

#include <algorithm>

namespace strata::model {

uint64_t ngram_row(const NgramShape& shape, std::span<const Token> text, int head) {
  const size_t length = 2 + head / (shape.heads() / (shape.length - 1));
  uint64_t hash = static_cast<uint64_t>(text.back()) * shape.multipliers[0];
  bool hidden = false;
  for (size_t back = 1; back < length; ++back) {
    hidden = hidden || back >= text.size() || text[text.size() - 1 - back] == shape.boundary;
    hash ^= static_cast<uint64_t>(hidden ? shape.boundary : text[text.size() - 1 - back]) *
            shape.multipliers[back];
  }
  return shape.head_offsets[head] + hash % shape.head_sizes[head];
}

NgramTable::NgramTable(const Model& model) : model_(model) {
  if (const gguf::Tensor* table = model.ngram_table()) {
    format_ = table->format;
    row_bytes_ = bytes_of(format_, model.shape().ngrams.row_width);
  }
}

void NgramTable::read(std::span<const std::span<const Token>> texts, uint8_t* rows, const CpuSet& cpus,
                      const std::stop_token& stop) const {
  const NgramShape& shape = model_.shape().ngrams;
  std::vector<std::pair<uint64_t, uint8_t*>> wanted;
  for (const std::span<const Token> text : texts) {
    for (int head = 0; head < shape.heads(); ++head, rows += row_bytes_)
      wanted.emplace_back(ngram_row(shape, text, head), rows);
  }
  // A text repeats many of its n-grams, and each is read once.
  std::ranges::sort(wanted);
  const auto is_repeat = [&](size_t i) { return i > 0 && wanted[i].first == wanted[i - 1].first; };
  std::vector<gguf::TensorRead> reads;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto [row, to] = wanted[i];
    if (!is_repeat(i))
      reads.push_back({&model_.files(), model_.ngram_table(), row * row_bytes_, {to, row_bytes_}});
  }

  constexpr size_t kJobReads = 1024;
  if (cpus.empty() || reads.size() <= kJobReads) {
    reader_.read(reads);
  } else {
    parallel_for(cpus, ceil_div(reads.size(), kJobReads), [&](size_t job) {
      if (stop.stop_requested()) return;
      reader_.read(
          std::span(reads).subspan(job * kJobReads, std::min(kJobReads, reads.size() - job * kJobReads)));
    });
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (is_repeat(i)) std::copy_n(wanted[i - 1].second, row_bytes_, wanted[i].second);
  }
}

}  // namespace strata::model
