#include "engine/model/vision/tower.h"

#include <fmt/core.h>

#include "engine/model/expert_tensors.h"
#include "engine/model/tensor_finder.h"

namespace strata::model {
namespace {

// Walks through the tower's parts, and gives each tensor the next place in the block.
class Layout {
 public:
  Layout(const gguf::Files& files, const TowerShape& shape, const uint8_t* block)
      : finder_(files), shape_(shape), block_(block) {
    const int width = shape.width;
    const int merged = kTokenPatches * width;
    const int table_rows = shape.table_side * shape.table_side;
    weights.patches = {matrix({patch_kernel("v.patch_embd.weight"), patch_kernel("v.patch_embd.weight.1")},
                              {shape.patch_values()}, {width}),
                       floats("v.patch_embd.bias", {width})};
    weights.position_table = floats("v.position_embd.weight", {width}, table_rows);
    for (int index = 0; index < shape.blocks; ++index) weights.blocks.push_back(block_of(index));
    weights.output_norm = norm("v.post_ln");
    weights.merger_up = linear("mm.0", {merged}, {merged});
    weights.merger_down = linear("mm.2", {merged}, {shape.output_width});
    finder_.refuse_unknown("the vision tower", [](std::string_view /*name*/) { return false; });
  }

  TowerWeights weights;
  std::vector<TowerTensor> tensors;
  uint64_t bytes = 0;

 private:
  struct Length {
    int stored;
    int padded = stored;
  };

  TowerBlock block_of(int index) {
    const std::string prefix = fmt::format("v.blk.{}.", index);
    const Length width{shape_.width};
    const Length inner{shape_.inner_width, shape_.padded_inner_width()};
    return {.attention_norm = norm(prefix + "ln1"),
            .qkv = linear(prefix + "attn_qkv", width, {3 * shape_.width}),
            .attention_output = linear(prefix + "attn_out", width, width),
            .network_norm = norm(prefix + "ln2"),
            .up = linear(prefix + "ffn_up", width, inner),
            .down = linear(prefix + "ffn_down", inner, width)};
  }

  const gguf::Tensor* patch_kernel(const std::string& name) {
    return finder_.shaped_as(name, {shape_.patch_side, shape_.patch_side, image::kChannels, shape_.width});
  }

  LayerNorm norm(const std::string& name) {
    return {floats(name + ".weight", {shape_.width}), floats(name + ".bias", {shape_.width})};
  }

  Linear linear(const std::string& name, Length columns, Length rows) {
    return {matrix({finder_.shaped_as(name + ".weight", {columns.stored, rows.stored})}, columns, rows),
            floats(name + ".bias", rows)};
  }

  Matrix matrix(std::vector<const gguf::Tensor*> terms, Length columns, Length rows) {
    return {place(std::move(terms), Format::F16, columns, rows), Format::F16, columns.padded, rows.padded};
  }

  const float* floats(const std::string& name, Length columns, int rows = 1) {
    return reinterpret_cast<const float*>(
        place({finder_.shaped_as(name, {columns.stored, rows})}, Format::F32, columns, {rows}));
  }

  const uint8_t* place(std::vector<const gguf::Tensor*> terms, Format format, Length columns, Length rows) {
    const uint64_t offset = bytes;
    const uint64_t row_bytes = bytes_of(format, columns.padded);
    tensors.push_back({std::move(terms), columns.stored, rows.stored, format, offset, row_bytes});
    bytes += round_up<uint64_t>(row_bytes * rows.padded, kMatrixAlignment);
    return block_ != nullptr ? block_ + offset : nullptr;
  }

  TensorFinder finder_;
  const TowerShape& shape_;
  const uint8_t* block_;
};

}  // namespace

Tower::Tower(gguf::Files mmproj, const gguf::Files& model)
    : files_(std::move(mmproj)), shape_(read_tower_shape(files_, model)) {
  Layout layout(files_, shape_, nullptr);
  tensors_ = std::move(layout.tensors);
  bytes_ = layout.bytes;
}

TowerWeights Tower::weights_at(const uint8_t* block) const { return Layout(files_, shape_, block).weights; }

}  // namespace strata::model
