// A model file in which every tensor has been found and checked. It knows where the weights go in
// memory and reads them on request, but holds none.
//
// The weights come in four parts, since each lives somewhere else:
//
//   dense       used for every token; one image, in VRAM or RAM
//   embedding   one row a token; always in RAM
//   experts     in VRAM, in RAM or on disk (engine/backend/expert_cache)
//   n-grams     a few rows a token; they stay on disk (ngrams.h)
//
// A draft layer's weights join the first three, wherever they come from.
#pragma once

#include <memory>
#include <vector>

#include "engine/base/platform/memory.h"
#include "engine/model/expert_tensors.h"
#include "engine/model/gguf/gguf.h"
#include "engine/model/load_context.h"
#include "engine/model/operations.h"
#include "engine/model/tensor_finder.h"

namespace strata::model {

// A matrix that the model multiplies by, without its data.
struct MatrixUse {
  std::string_view tensor;
  Matrix matrix;
};

class Model {
 public:
  // `files` must outlive the model. Throws an Error that names a missing, misshapen or unknown tensor.
  //
  // The draft layer comes from `draft_files`, and it is an Error if that has none for this model. Without
  // those it is the model's own, if there is one that Strata can run and `own_draft_layer` allows it.
  // `yarn_factor` is as in read_shape.
  explicit Model(const gguf::Files& files, std::shared_ptr<const gguf::Files> draft_files = nullptr,
                 bool own_draft_layer = true, std::optional<double> yarn_factor = {});

  // The layers from `first` to before `end` as a model of their own, which counts them from 0. Only the first
  // part embeds tokens, and only the last has the output and the draft layer.
  [[nodiscard]] Model part(int first, int end) const;

  [[nodiscard]] const gguf::Files& files() const { return files_; }
  // As in gguf::Files, for the draft layer's too.
  void require_unchanged() const {
    files_.require_unchanged();
    if (draft_files_) draft_files_->require_unchanged();
  }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return shape_.notes; }
  [[nodiscard]] const std::vector<MatrixUse>& matrices() const { return matrices_; }

  [[nodiscard]] uint64_t dense_bytes() const { return dense_bytes_; }
  [[nodiscard]] HostMemory read_dense(const LoadContext& load) const;
  // The weights within what read_dense gave, or within a copy of it.
  [[nodiscard]] Weights dense_at(const uint8_t* image) const;

  [[nodiscard]] uint64_t embedding_bytes() const;
  [[nodiscard]] HostMemory read_embedding(const LoadContext& load) const;
  [[nodiscard]] Matrix embedding_at(const uint8_t* image) const;
  // The same matrix, unless the draft layer has an embedding of its own.
  [[nodiscard]] Matrix draft_embedding_at(const uint8_t* image) const;
  [[nodiscard]] bool has_draft_embedding() const { return draft_embedding_.tensor != nullptr; }

  // Of the layers like this one, by pair, in radians for each position. Throws an Error for factors that make
  // no sense.
  [[nodiscard]] std::vector<double> read_rope_frequencies(const LayerShape& layer = {}) const;

  // By layer, as in Shape::all_layers().
  [[nodiscard]] const std::vector<ExpertTensors>& experts() const { return experts_; }
  [[nodiscard]] uint64_t expert_bytes() const;

  [[nodiscard]] const gguf::Tensor* ngram_table() const { return ngram_table_; }  // null without one

  // The RAM that holding the dense weights, the embedding and the experts takes.
  [[nodiscard]] uint64_t loaded_bytes() const { return dense_bytes() + embedding_bytes() + expert_bytes(); }

 private:
  [[nodiscard]] const gguf::Files& draft_files() const { return draft_files_ ? *draft_files_ : files_; }
  [[nodiscard]] uint64_t draft_embedding_offset() const;
  void locate_tensors();
  void add_draft_layer();

  const gguf::Files& files_;
  std::shared_ptr<const gguf::Files> draft_files_;  // null unless they are separate
  Shape shape_;
  uint64_t dense_bytes_ = 0;
  std::vector<MatrixUse> matrices_;
  TensorRows embedding_;
  TensorRows draft_embedding_;
  TensorRows rope_factors_;
  const gguf::Tensor* ngram_table_ = nullptr;
  std::vector<ExpertTensors> experts_;
};

}  // namespace strata::model
