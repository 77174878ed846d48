// Where a layer's routed experts lie in the file, and how each lies in memory.
#pragma once

#include <string>
#include <vector>

#include "engine/model/shape.h"
#include "engine/model/tensor_finder.h"

namespace strata::model {

// Matrices start on such a boundary in every image, and this many bytes can be read past the last.
inline constexpr size_t kMatrixAlignment = 256;

struct ExpertTensors {
  const gguf::Files* files = nullptr;
  TensorRows gate;
  TensorRows up;
  TensorRows down;
  // In a dense network `down` is a range of every row of one matrix, and these rows lie so far apart.
  // Otherwise 0.
  uint64_t down_row_stride = 0;
  std::vector<TensorRows> biases;  // the gate's, up's and down's, or none
  ExpertLayout layout;
  uint64_t stored_bytes = 0;  // of all the layer's experts, in whole pages so that each layer can be pinned
};

// `at` begins the names of the layer's tensors. Throws an Error that names a missing or misshapen one.
ExpertTensors find_experts(TensorFinder& finder, const std::string& at, const Shape& shape);

}  // namespace strata::model
