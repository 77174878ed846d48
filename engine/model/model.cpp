#include "engine/model/model.h"

#include "engine/base/units.h"
#include "engine/model/architecture.h"
#include "engine/model/tensors.h"

namespace strata {
namespace {

// Reads tensors into one image. Large ones go in pieces, so that all the threads share them.
HostMemory read_image(const gguf::Files& files, const WeightReader& reader,
                      std::span<const DenseTensor> tensors, uint64_t image_bytes) {
  constexpr uint64_t kPieceBytes = 16 * kMiB;
  std::vector<std::pair<const DenseTensor*, uint64_t>> pieces;
  for (const DenseTensor& placed : tensors) {
    const uint64_t step = placed.floats > 0 ? placed.tensor->bytes : kPieceBytes;
    for (uint64_t from = 0; from < placed.tensor->bytes; from += step) pieces.emplace_back(&placed, from);
  }

  HostMemory image(image_bytes);
  reader.run(pieces.size(), [&](size_t piece) -> uint64_t {
    const auto [placed, from] = pieces[piece];
    const gguf::Tensor& tensor = *placed->tensor;
    uint8_t* to = image.data() + placed->offset + from;
    if (placed->floats == 0) {
      const uint64_t bytes = std::min(kPieceBytes, tensor.bytes - from);
      files.read(tensor, from, {to, bytes});
      return bytes;
    }
    std::vector<uint8_t> stored(tensor.bytes);
    files.read(tensor, 0, stored);
    dequantize(tensor.format, stored.data(), {reinterpret_cast<float*>(to), placed->floats});
    return placed->floats * sizeof(float);
  });
  return image;
}

}  // namespace

Model::Model(const gguf::Files& files) : files_(files), shape_(read_shape(files)) {
  Tensors tensors = find_tensors(files, shape_, nullptr);
  dense_bytes_ = tensors.dense_bytes;
  embedding_ = tensors.embedding;
  ngram_table_ = tensors.ngram_table;
  experts_ = std::move(tensors.experts);
}

void Model::run(const Weights& weights, Operations& operations) const {
  find_architecture(shape_.architecture)->run(weights, operations);
}

HostMemory Model::read_dense(const WeightReader& reader) const {
  return read_image(files_, reader, find_tensors(files_, shape_, nullptr).dense, dense_bytes_);
}

Weights Model::dense_at(const uint8_t* image) const { return find_tensors(files_, shape_, image).weights; }

HostMemory Model::read_embedding(const WeightReader& reader) const {
  const DenseTensor table{embedding_, 0, 0};
  return read_image(files_, reader, {&table, 1}, embedding_->bytes + kMatrixAlignment);
}

Matrix Model::embedding_at(const uint8_t* image) const {
  return {image, embedding_->format, shape_.width, shape_.vocabulary};
}

uint64_t Model::expert_bytes() const {
  uint64_t bytes = 0;
  for (const ExpertTensors& layer : experts_) bytes += layer.stored_bytes;
  return bytes;
}

}  // namespace strata
