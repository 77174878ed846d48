// A vision tower's file, in which every tensor has been found and checked. Like Model, it knows where the
// weights go in one block of memory, but holds none. Nothing in it changes, so any thread may use it.
#pragma once

#include <vector>

#include "engine/model/gguf/gguf.h"
#include "engine/model/vision/tower_operations.h"
#include "engine/model/vision/tower_shape.h"

namespace strata::model {

// How a tensor's rows get into the block. What they leave out is zero.
struct TowerTensor {
  std::vector<const gguf::Tensor*> terms;  // one, or several whose sum it is
  int columns = 0;
  int rows = 0;
  Format format = Format::F32;  // in the block: F32 or F16
  uint64_t offset = 0;
  uint64_t row_bytes = 0;  // in the block
};

class Tower {
 public:
  // `model` is the language model, and is needed only here. Throws an Error that names what does not suit.
  Tower(gguf::Files mmproj, const gguf::Files& model);

  [[nodiscard]] const gguf::Files& files() const { return files_; }
  [[nodiscard]] const TowerShape& shape() const { return shape_; }
  [[nodiscard]] const std::vector<TowerTensor>& tensors() const { return tensors_; }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  // The weights within a block at that address, in RAM or VRAM, which is not read.
  [[nodiscard]] TowerWeights weights_at(const uint8_t* block) const;

 private:
  gguf::Files files_;
  TowerShape shape_;
  std::vector<TowerTensor> tensors_;
  uint64_t bytes_ = 0;
};

}  // namespace strata::model
