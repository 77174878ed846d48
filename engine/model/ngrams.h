// The n-gram table, which is too large for RAM and stays on disk. Any thread may use it.
#pragma once

#include <span>

#include <stop_token>

#include "engine/model/gguf/direct_reader.h"
#include "engine/model/model.h"

namespace strata::model {

// The table row that `head` looks up for the last token of `text`.
uint64_t ngram_row(const NgramShape& shape, std::span<const Token> text, int head);

class NgramTable {
 public:
  // A model without n-grams gives a table whose token_bytes() is 0.
  explicit NgramTable(const Model& model);

  [[nodiscard]] Format format() const { return format_; }
  [[nodiscard]] size_t token_bytes() const { return row_bytes_ * model_.shape().ngrams.heads(); }

  // Reads the rows for the last token of each text, all at once. A token's rows come head after head, as they
  // are stored: token_bytes() bytes, which dequantize to NgramShape::width() values. One thread cannot ask
  // for as many rows as an SSD can give, so for a long text pass `cpus` to share the work. `stop` ends that
  // early, and leaves rubbish.
  void read(std::span<const std::span<const Token>> texts, uint8_t* rows, const CpuSet& cpus = {},
            const std::stop_token& stop = {}) const;

 private:
  const Model& model_;
  Format format_ = Format::F32;
  size_t row_bytes_ = 0;
  gguf::DirectReader reader_{/*depth=*/64, 2 * gguf::DirectReader::kBlockBytes};
};

}  // namespace strata::model
