#include "engine/model/expert_tensors.h"

#include "engine/base/platform/memory.h"

namespace strata::model {
namespace {

// Stacks of `count` matrices.
ExpertTensors find_matrices(TensorFinder& finder, const std::string& at, const char* ending, int width,
                            int inner, int count) {
  const TensorFinder::Part parts[] = {{at + "ffn_gate" + ending, inner}, {at + "ffn_up" + ending, inner}};
  const std::vector<TensorRows> first = finder.matrices(at + "ffn_gate_up" + ending, parts, width, count);
  return {.files = &finder.files(),
          .gate = first[0],
          .up = first[1],
          .down = finder.matrices(at + "ffn_down" + ending, inner, width, count)};
}

ExpertTensors find_slices(TensorFinder& finder, const std::string& at, int width, const MixtureShape& shape) {
  ExpertTensors slices = find_matrices(finder, at, ".weight", width, shape.experts * shape.width, 1);
  if (shape.experts == 1) return slices;
  for (TensorRows* rows : {&slices.gate, &slices.up, &slices.down})
    rows->stride = rows->bytes /= shape.experts;
  slices.down.stride = bytes_of(slices.down.format(), shape.width);
  slices.down_row_stride = slices.down.stride * shape.experts;
  return slices;
}

}  // namespace

ExpertTensors find_experts(TensorFinder& finder, const std::string& at, const Shape& shape) {
  const FeedForwardFeatures& features = shape.family->feed_forward;
  const int width = shape.width;
  const int inner = shape.mixture.width;
  const int count = shape.mixture.experts;
  ExpertTensors experts = features.router == RouterKind::none
                              ? find_slices(finder, at, width, shape.mixture)
                              : find_matrices(finder, at, "_exps.weight", width, inner, count);
  if (features.biases) {
    experts.biases = {finder.stored_floats(at + "ffn_gate_exps.bias", inner, count),
                      finder.stored_floats(at + "ffn_up_exps.bias", inner, count),
                      finder.stored_floats(at + "ffn_down_exps.bias", width, count)};
  }

  const Expert shapes{.gate = {nullptr, experts.gate.format(), width, inner},
                      .up = {nullptr, experts.up.format(), width, inner},
                      .down = {nullptr, experts.down.format(), inner, width}};
  const size_t up_offset = round_up(shapes.gate.bytes(), kMatrixAlignment);
  const size_t down_offset = round_up(up_offset + shapes.up.bytes(), kMatrixAlignment);
  const size_t bias_offset = round_up(down_offset + shapes.down.bytes(), kMatrixAlignment);
  size_t bytes = bias_offset;
  for (const TensorRows& bias : experts.biases) bytes += bias.bytes;
  bytes = round_up(bytes, kMatrixAlignment);
  if (bytes > INT32_MAX) finder.refuse(experts.gate.tensor->name, "belongs to experts of over 2 GiB each");
  experts.layout = {shapes, static_cast<uint32_t>(up_offset), static_cast<uint32_t>(down_offset),
                    static_cast<uint32_t>(bytes), features.biases ? static_cast<uint32_t>(bias_offset) : 0};
  experts.stored_bytes = round_up<uint64_t>(bytes * count, kSmallPageBytes);
  return experts;
}

}  // namespace strata::model
