#include "engine/model/model.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/model/tensors.h"

namespace strata::model {
namespace {

void read_floats(const gguf::Files& files, const TensorRows& rows, std::span<float> values) {
  if (rows.tensor == nullptr) {
    std::ranges::fill(values, 1.0F);
    return;
  }
  std::vector<uint8_t> stored(rows.bytes);
  files.read(*rows.tensor, rows.offset, stored);
  dequantize(rows.format(), stored.data(), values);
}

// Reads tensors into one image. Large ones go in pieces, so that all the threads share them.
HostMemory read_image(const LoadContext& load, std::span<const DenseTensor> tensors, uint64_t image_bytes) {
  constexpr uint64_t kPieceBytes = 16 * kMiB;
  std::vector<std::pair<const DenseTensor*, uint64_t>> pieces;
  for (const DenseTensor& placed : tensors) {
    const uint64_t end = placed.floats > 0 ? 1 : placed.stored.bytes;  // A vector is one piece.
    for (uint64_t from = 0; from < end; from += kPieceBytes) pieces.emplace_back(&placed, from);
  }

  HostMemory image(image_bytes);
  load.read(pieces.size(), [&](size_t piece) -> uint64_t {
    const auto [placed, from] = pieces[piece];
    const TensorRows& rows = placed->stored;
    uint8_t* to = image.data() + placed->offset + from;
    if (placed->floats == 0) {
      const uint64_t bytes = std::min(kPieceBytes, rows.bytes - from);
      placed->files->read(*rows.tensor, rows.offset + from, {to, bytes});
      return bytes;
    }
    const std::span values(reinterpret_cast<float*>(to), placed->floats);
    read_floats(*placed->files, rows, values);
    for (float& value : values.first(std::min(placed->scaled, values.size()))) value *= placed->factor;
    return placed->floats * sizeof(float);
  });
  return image;
}

}  // namespace

Model::Model(const gguf::Files& files, std::shared_ptr<const gguf::Files> draft_files, bool own_draft_layer,
             std::optional<double> yarn_factor)
    : files_(files), draft_files_(std::move(draft_files)), shape_(read_shape(files, yarn_factor)) {
  locate_tensors();
  if (draft_files_) {
    add_draft_layer();
  } else if (own_draft_layer && declares_draft_layer(files)) {
    try {
      add_draft_layer();
    } catch (const Error& error) {
      shape_.draft.reset();
      shape_.notes.push_back(fmt::format("running without the model's draft layer: {}", error.what()));
    }
  } else if (own_draft_layer && files.find("mtp.fc.weight") != nullptr) {
    shape_.notes.emplace_back(
        "running without the model's draft layer, which is in Ollama's layout; draft-model can name another");
  }
}

Model Model::part(int first, int end) const {
  Model part = *this;
  Shape& shape = part.shape_;
  shape.first_layer = first;
  shape.layers.assign(shape_.layers.begin() + first, shape_.layers.begin() + end);
  shape.has_output = end == shape_.layer_count();
  if (!shape.has_output) shape.draft.reset();
  part.locate_tensors();
  return part;
}

void Model::add_draft_layer() {
  shape_.draft = read_draft_shape(draft_files(), files_, shape_);
  locate_tensors();
}

void Model::locate_tensors() {
  Tensors tensors = find_tensors(files_, draft_files(), shape_, nullptr);
  dense_bytes_ = tensors.dense_bytes;
  matrices_ = std::move(tensors.matrices);
  embedding_ = tensors.embedding;
  draft_embedding_ = tensors.draft_embedding;
  rope_factors_ = tensors.rope_factors;
  ngram_table_ = tensors.ngram_table;
  experts_ = std::move(tensors.experts);
}

HostMemory Model::read_dense(const LoadContext& load) const {
  return read_image(load, find_tensors(files_, draft_files(), shape_, nullptr).dense, dense_bytes_);
}

Weights Model::dense_at(const uint8_t* image) const {
  return find_tensors(files_, draft_files(), shape_, image).weights;
}

uint64_t Model::draft_embedding_offset() const {
  return round_up<uint64_t>(embedding_.bytes, kMatrixAlignment);
}

uint64_t Model::embedding_bytes() const {
  return has_draft_embedding() ? draft_embedding_offset() + draft_embedding_.bytes : embedding_.bytes;
}

HostMemory Model::read_embedding(const LoadContext& load) const {
  std::vector<DenseTensor> tables{{&files_, embedding_, 0}};
  if (has_draft_embedding()) tables.push_back({&draft_files(), draft_embedding_, draft_embedding_offset()});
  return read_image(load, tables, embedding_bytes() + kMatrixAlignment);
}

Matrix Model::embedding_at(const uint8_t* image) const {
  return {image, embedding_.format(), shape_.width, shape_.vocabulary};
}

Matrix Model::draft_embedding_at(const uint8_t* image) const {
  if (!has_draft_embedding()) return embedding_at(image);
  return {image + draft_embedding_offset(), draft_embedding_.format(), shape_.width, shape_.vocabulary};
}

std::vector<double> Model::read_rope_frequencies(const LayerShape& layer) const {
  std::vector<double> frequencies = rope_frequencies(shape_.attention_of(layer).rope, shape_.yarn_of(layer));
  std::vector<float> factors(frequencies.size());
  read_floats(files_, shape_.has_own_rope(layer) ? TensorRows{} : rope_factors_, factors);
  for (size_t pair = 0; pair < factors.size(); ++pair) {
    if (std::isnan(factors[pair]) || factors[pair] <= 0)
      TensorFinder(files_).refuse(rope_factors_.tensor->name, "has a factor that is not above 0");
    frequencies[pair] /= factors[pair];
  }
  return frequencies;
}

uint64_t Model::expert_bytes() const {
  uint64_t bytes = 0;
  for (const ExpertTensors& layer : experts_) bytes += layer.stored_bytes;
  return bytes;
}

}  // namespace strata::model
