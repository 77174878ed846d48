#include "engine/backend/workers/expert_file.h"

#include <algorithm>
#include <mutex>
#include <set>

namespace strata::backend {

ExpertSizes expert_sizes(const model::Model& model) {
  std::vector<uint64_t> bytes;
  for (const model::ExpertTensors& layer : model.experts()) bytes.push_back(layer.layout.bytes);
  return {bytes, model.shape().mixture.experts};
}

void ExpertFile::read(std::span<const ExpertRead> experts) const {
  const std::shared_lock reading(foreground_);
  read_by([&](std::span<const gguf::TensorRead> ranges) { read_and_count(ranges); }, experts);
}

void ExpertFile::read_in_background(std::span<const ExpertRead> experts) const {
  const auto read = [&](std::span<const gguf::TensorRead> ranges) {
    for (const gguf::TensorRead& range : ranges) {
      { const std::lock_guard none_is_reading(foreground_); }
      read_and_count({&range, 1});
    }
  };
  read_by(read, experts);
}

void ExpertFile::read_and_count(std::span<const gguf::TensorRead> ranges) const {
  reader_.read(ranges);
  for (const gguf::TensorRead& range : ranges) bytes_read_ += range.to.size();
}

void ExpertFile::load(std::span<const ExpertRead> experts, const model::LoadContext& load) const {
  // A job is long enough that threads seldom fault on the same huge page. A dense layer's slices share one.
  constexpr uint64_t kJobBytes = 32 * kMiB;
  const ExpertSizes sizes = expert_sizes(model_);
  const model::ExpertTensors& first = model_.experts().front();
  const size_t per_job = round_up<size_t>(ceil_div<size_t>(kJobBytes, first.layout.bytes),
                                          first.down_row_stride > 0 ? sizes.experts_per_layer : 1);
  const gguf::DirectReader direct(kDepth, kPieceBytes);  // Its own, so that the threads' buffers go with it.
  const auto read = [&](std::span<const gguf::TensorRead> ranges) {
    if (std::ssize(experts) < sizes.experts()) return direct.read(ranges);
    for (const auto& [files, tensor, offset, to] : ranges) files->read(*tensor, offset, to);
  };
  load.read(ceil_div(experts.size(), per_job), [&](size_t job) {
    const auto run = experts.subspan(job * per_job, std::min(per_job, experts.size() - job * per_job));
    read_by(read, run);
    uint64_t bytes = 0;
    for (const ExpertRead& done : run) bytes += sizes.bytes_of(done.expert);
    return bytes;
  });
}

void ExpertFile::read_by(const ReadRanges& read, std::span<const ExpertRead> experts) const {
  read(ranges_of(experts));
  if (model_.experts().front().down_row_stride == 0) return;
  std::set<int> layers;
  for (const ExpertRead& slice : experts) layers.insert(slice.expert / model_.shape().mixture.experts);
  for (const int layer : layers) read_down_slices(read, layer, experts);
}

// Matrix after matrix, so that neighbouring experts are neighbours in the file.
std::vector<gguf::TensorRead> ExpertFile::ranges_of(std::span<const ExpertRead> experts) const {
  const int per_layer = model_.shape().mixture.experts;
  std::vector<gguf::TensorRead> gates;
  std::vector<gguf::TensorRead> ups;
  std::vector<gguf::TensorRead> downs;
  std::vector<gguf::TensorRead> biases;
  for (const ExpertRead& read : experts) {
    const model::ExpertTensors& layer = model_.experts()[read.expert / per_layer];
    const auto range = [&](const model::TensorRows& rows, size_t at) -> gguf::TensorRead {
      return {layer.files, rows.tensor, rows.offset_of(read.expert % per_layer), {read.to + at, rows.bytes}};
    };
    gates.push_back(range(layer.gate, 0));
    ups.push_back(range(layer.up, layer.layout.up_offset));
    if (layer.down_row_stride == 0) downs.push_back(range(layer.down, layer.layout.down_offset));
    size_t at = layer.layout.bias_offset;
    for (const model::TensorRows& bias : layer.biases) {
      biases.push_back(range(bias, at));
      at += bias.bytes;
    }
  }
  for (const auto* more : {&ups, &downs, &biases}) gates.insert(gates.end(), more->begin(), more->end());
  return gates;
}

// A slice's part of a row is less than a block of the disk, so whole rows are read, once for all the slices.
void ExpertFile::read_down_slices(const ReadRanges& read, int layer,
                                  std::span<const ExpertRead> experts) const {
  constexpr uint64_t kBandBytes = 8 * kMiB;
  const int per_layer = model_.shape().mixture.experts;
  const model::ExpertTensors& tensors = model_.experts()[layer];
  const uint64_t stride = tensors.down_row_stride;
  const uint64_t rows = tensors.layout.shapes.down.rows;
  const uint64_t row_bytes = tensors.layout.shapes.down.row_bytes();
  const uint64_t band_rows = std::min(rows, ceil_div(kBandBytes, stride));
  std::vector<uint8_t> band(band_rows * stride);
  for (uint64_t first = 0; first < rows; first += band_rows) {
    const uint64_t count = std::min(band_rows, rows - first);
    const gguf::TensorRead range{tensors.files, tensors.down.tensor, first * stride,
                                 std::span(band).first(count * stride)};
    read({&range, 1});
    for (const ExpertRead& slice : experts) {
      if (slice.expert / per_layer != layer) continue;
      const uint8_t* from = band.data() + tensors.down.offset_of(slice.expert % per_layer);
      uint8_t* to = slice.to + tensors.layout.down_offset + first * row_bytes;
      for (uint64_t row = 0; row < count; ++row) to = std::copy_n(from + row * stride, row_bytes, to);
    }
  }
}

}  // namespace strata::backend
