#include "engine/backend/tower_weights.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/model/tensor_finder.h"
#include "kernels/cpu/kernels.h"

namespace strata::backend {
namespace {

constexpr int kRowsAtOnce = 64;

bool fits_half(float value) { return std::abs(value) <= 65504; }

// The rows from `first` on, as floats.
void read_sum(const gguf::Files& files, const model::TowerTensor& placed, size_t first,
              std::span<float> sum) {
  std::ranges::fill(sum, 0.0F);
  std::vector<float> values(sum.size());
  for (const gguf::Tensor* term : placed.terms) {
    std::vector<uint8_t> stored(bytes_of(term->format, sum.size()));
    files.read(*term, first * bytes_of(term->format, placed.columns), stored);
    dequantize(term->format, stored.data(), values);
    std::ranges::transform(sum, values, sum.begin(), std::plus{});
  }
}

void convert_row(std::span<const float> row, Format format, uint8_t* to) {
  if (format == Format::F32) {
    std::ranges::copy(row, reinterpret_cast<float*>(to));
  } else {
    std::ranges::transform(row, reinterpret_cast<uint16_t*>(to), cpu::float_to_half);
  }
}

void read_tensor(const gguf::Files& files, const model::TowerTensor& placed, uint8_t* to) {
  const size_t columns = placed.columns;
  const gguf::Tensor& tensor = *placed.terms[0];
  if (placed.terms.size() == 1 && tensor.format == placed.format) {
    const size_t stored_bytes = bytes_of(placed.format, columns);
    if (stored_bytes == placed.row_bytes) return files.read(tensor, 0, {to, tensor.bytes});
    std::vector<uint8_t> stored(tensor.bytes);
    files.read(tensor, 0, stored);
    for (size_t at = 0; at < stored.size(); at += stored_bytes, to += placed.row_bytes)
      std::copy_n(&stored[at], stored_bytes, to);
    return;
  }
  std::vector<float> values;
  for (int first = 0; first < placed.rows; first += kRowsAtOnce) {
    values.resize(std::min(kRowsAtOnce, placed.rows - first) * columns);
    read_sum(files, placed, first, values);
    if (placed.format == Format::F16 && !std::ranges::all_of(values, fits_half))
      model::TensorFinder(files).refuse(tensor.name, "has a value that F16 cannot hold");
    for (size_t at = 0; at < values.size(); at += columns, to += placed.row_bytes)
      convert_row(std::span(values).subspan(at, columns), placed.format, to);
  }
}

}  // namespace

HostMemory read_tower_weights(const model::Tower& tower, const model::LoadContext& load) {
  HostMemory block(tower.bytes());
  const std::vector<model::TowerTensor>& tensors = tower.tensors();
  load.read(tensors.size(), [&](size_t i) {
    read_tensor(tower.files(), tensors[i], block.data() + tensors[i].offset);
    return (i + 1 < tensors.size() ? tensors[i + 1].offset : tower.bytes()) - tensors[i].offset;
  });
  tower.files().require_unchanged();
  return block;
}

}  // namespace strata::backend
