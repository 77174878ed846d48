// Which tensors a model has, by name and shape, and where each dense one lies in the dense image.
// Private to engine/model.
#pragma once

#include <vector>

#include "engine/model/model.h"

namespace strata::model {

struct DenseTensor {
  const gguf::Files* files;
  TensorRows stored;  // without a tensor for a vector of ones
  uint64_t offset;    // in the image
  size_t floats = 0;  // the length of a vector, which the image holds as F32; 0 for a matrix, held as stored
  float factor = 1;   // by which a vector is multiplied,
  size_t scaled = SIZE_MAX;  // or so many of its first values
};

struct Tensors {
  Weights weights;
  std::vector<DenseTensor> dense;
  uint64_t dense_bytes = 0;
  std::vector<MatrixUse> matrices;
  TensorRows embedding;
  TensorRows draft_embedding;  // without a tensor, unless the draft layer has its own
  TensorRows rope_factors;     // likewise, in a model without them
  const gguf::Tensor* ngram_table = nullptr;
  std::vector<ExpertTensors> experts;
};

// The weights point into a dense image at `image`, which is not read and may be null.
// Throws an Error that names a missing, misshapen or unknown tensor.
Tensors find_tensors(const gguf::Files& files, const gguf::Files& draft_files, const Shape& shape,
                     const uint8_t* image);

}  // namespace strata::model
