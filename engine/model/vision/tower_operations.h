// A vision tower's weights, the coarse operations that take them, and the order of those, for every back end.
// docs/forward-pass.md has the formulas.
#pragma once

#include <vector>

#include "kernels/formats/format.h"

namespace strata::model {

// The matrix is F16, whatever the file stores, and its rows are a multiple of 32 long.
struct Linear {
  Matrix matrix;
  const float* bias = nullptr;
};

struct LayerNorm {
  const float* weights = nullptr;
  const float* bias = nullptr;
};

struct TowerBlock {
  LayerNorm attention_norm;
  Linear qkv;
  Linear attention_output;
  LayerNorm network_norm;
  Linear up;  // Between these two lies TowerShape::padded_inner_width().
  Linear down;
};

struct TowerWeights {
  Linear patches;                         // the sum of both frames' kernels
  const float* position_table = nullptr;  // [table_side * table_side][width]
  std::vector<TowerBlock> blocks;
  LayerNorm output_norm;
  Linear merger_up;
  Linear merger_down;
};

// A back end implements these for all the patches of one image. Between calls it holds their residual and
// their current input.
class TowerOperations {
 public:
  // The residual becomes the product with Patches::read, plus the table's rows by Patches::table_taps.
  virtual void embed(const Linear& patches, const float* position_table) = 0;
  // Makes the input.
  virtual void read_normed(const LayerNorm& norm) = 0;
  // These two add their result for the input to the residual. Queries and keys turn by Patches::angle, and
  // the network's GELU is the tanh form.
  virtual void attention(const Linear& qkv, const Linear& output) = 0;
  virtual void network(const Linear& up, const Linear& down) = 0;
  // Takes the inputs of every four patches as one, and writes the image's vectors. This GELU is the exact
  // one.
  virtual void merge(const Linear& up, const Linear& down) = 0;

 protected:
  ~TowerOperations() = default;
};

// The tower runs block by block, so that a slow back end can do other work in between. Call this with 0, 1, 2
// and so on, until it returns true.
bool run_tower_block(const TowerWeights& weights, int index, TowerOperations& pass);

}  // namespace strata::model
