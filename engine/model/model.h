// A model file in which every tensor has been found and checked. It knows where the weights go in
// memory and reads them on request, but holds none.
//
// The weights come in four parts, since each lives somewhere else:
//
//   dense       used for every token; one image, in VRAM or RAM
//   embedding   one row a token; always in RAM
//   experts     in RAM (engine/experts/store.h), and some of them in VRAM too
//   n-grams     a few rows a token; they stay on disk (ngrams.h)
#pragma once

#include <vector>

#include "engine/gguf/gguf.h"
#include "engine/model/operations.h"
#include "engine/model/reader.h"
#include "engine/platform/memory.h"

namespace strata {

// The tensors that hold one layer's routed experts.
struct ExpertTensors {
  const gguf::Tensor* gate = nullptr;
  const gguf::Tensor* up = nullptr;
  const gguf::Tensor* down = nullptr;
  ExpertLayout layout;
  uint64_t stored_bytes = 0;  // of all the layer's experts, in whole pages so that each layer can be pinned
};

// Matrices start on such a boundary in every image, and this many bytes can be read past the last.
inline constexpr size_t kMatrixAlignment = 256;

class Model {
 public:
  // `files` must outlive the model. Throws an Error that names a missing, misshapen or unknown tensor.
  explicit Model(const gguf::Files& files);

  [[nodiscard]] const gguf::Files& files() const { return files_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }

  // Tells the architecture's layers, in order, to a back end.
  void run(const Weights& weights, Operations& operations) const;

  [[nodiscard]] uint64_t dense_bytes() const { return dense_bytes_; }
  [[nodiscard]] HostMemory read_dense(const WeightReader& reader) const;
  // The weights within what read_dense gave, or within a copy of it.
  [[nodiscard]] Weights dense_at(const uint8_t* image) const;

  [[nodiscard]] uint64_t embedding_bytes() const { return embedding_->bytes; }
  [[nodiscard]] HostMemory read_embedding(const WeightReader& reader) const;
  [[nodiscard]] Matrix embedding_at(const uint8_t* image) const;

  [[nodiscard]] const std::vector<ExpertTensors>& experts() const { return experts_; }  // by layer
  [[nodiscard]] uint64_t expert_bytes() const;

  [[nodiscard]] const gguf::Tensor* ngram_table() const { return ngram_table_; }  // null without one

  // The RAM that holding the dense weights, the embedding and the experts takes.
  [[nodiscard]] uint64_t loaded_bytes() const { return dense_bytes() + embedding_bytes() + expert_bytes(); }

 private:
  const gguf::Files& files_;
  Shape shape_;
  uint64_t dense_bytes_ = 0;
  const gguf::Tensor* embedding_ = nullptr;
  const gguf::Tensor* ngram_table_ = nullptr;
  std::vector<ExpertTensors> experts_;
};

}  // namespace strata
