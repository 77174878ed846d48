#include "engine/backend/tower_weights.h"

#include <algorithm>
#include <functional>

#include "engine/model/tensor_finder.h"
#include "kernels/cpu/kernels.h"

namespace strata::backend {
namespace {

constexpr int kRowsAtOnce = 64;

bool is_finite_half(uint16_t half) { return (half & 0x7C00) != 0x7C00; }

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

void read_tensor(const gguf::Files& files, const model::TowerTensor& placed, uint8_t* to) {
  const size_t columns = placed.columns;
  std::vector<float> values;
  for (int first = 0; first < placed.rows; first += kRowsAtOnce) {
    values.resize(std::min(kRowsAtOnce, placed.rows - first) * columns);
    read_sum(files, placed, first, values);
    for (size_t at = 0; at < values.size(); at += columns, to += placed.row_bytes) {
      const std::span row = std::span(values).subspan(at, columns);
      if (placed.format == Format::F32) {
        std::ranges::copy(row, reinterpret_cast<float*>(to));
        continue;
      }
      const std::span halves(reinterpret_cast<uint16_t*>(to), columns);
      std::ranges::transform(row, halves.begin(), cpu::float_to_half);
      if (!std::ranges::all_of(halves, is_finite_half))
        model::TensorFinder(files).refuse(placed.terms[0]->name, "has a value that F16 cannot hold");
    }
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
