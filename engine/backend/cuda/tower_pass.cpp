#include "engine/backend/cuda/tower_pass.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "engine/base/platform/parallel_for.h"
#include "engine/model/vision/patches.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/tower.h"

namespace strata::cuda {
namespace {

using model::kTokenPatches;
using model::Linear;

// The wide arrays have only so many rows, so that a small card can lend the memory for the largest image.
constexpr int kTileRows = 4096;

PaddedHeads heads_of(const model::TowerShape& shape) {
  return {shape.heads, shape.head_size(), shape.head_size() <= 64 ? 64 : 128};
}

struct TowerScratch {
  TowerScratch(Arena& arena, const model::TowerShape& shape, size_t patches) {
    const size_t padded_width = static_cast<size_t>(shape.heads) * heads_of(shape).padded_size;
    const size_t merged_width = size_t{kTokenPatches} * shape.width;
    const size_t widest = std::max<size_t>(
        {padded_width, merged_width, static_cast<size_t>(shape.padded_inner_width()),
         static_cast<size_t>(shape.patch_values()), static_cast<size_t>(shape.output_width)});
    const size_t tile = std::min<size_t>(patches, kTileRows) * widest;
    residual = arena.take<float>(patches * shape.width);
    input = arena.take<Half>(patches * shape.width);
    for (Half** third : {&queries, &keys, &values}) *third = arena.take<Half>(patches * padded_width);
    angles = arena.take<float>(patches * shape.head_size() / 2);
    taps = arena.take<TableTap>(patches * kTableTaps);
    rows = arena.take<RowInfo>(kTileRows);
    products = arena.take<float>(tile);
    inner = arena.take<Half>(tile);
    table = arena.take<float>(static_cast<size_t>(shape.table_side) * shape.table_side * shape.width);
    for (int i = 0; i < 2; ++i) {
      matrices[i] = arena.take<Half>(widest * std::max<size_t>(merged_width, shape.output_width));
      vectors[i] = arena.take<float>(widest);
    }
  }

  float* residual;
  Half* input;
  Half* queries = nullptr;
  Half* keys = nullptr;
  Half* values = nullptr;
  float* angles;
  TableTap* taps;
  RowInfo* rows;
  float* products;  // These two are for a tile.
  Half* inner;
  float* table;  // The rest are an operation's weights.
  Half* matrices[2] = {};
  float* vectors[2] = {};
};

class TowerPass final : public backend::ImageEncoding, model::TowerOperations {
 public:
  TowerPass(const DeviceModel& model, std::shared_ptr<const image::Pixels> pixels, std::span<float> vectors,
            CpuSet cpus, Borrow borrow)
      : shape_(model.in_ram().tower->shape()),
        weights_(model.in_ram().tower->weights_at(model.in_ram().tower_memory.data())),
        patches_(shape_, std::move(pixels)),
        vectors_(vectors),
        cpus_(std::move(cpus)),
        borrow_(std::move(borrow)),
        launch_(model.gpu().launch()) {
    launch_.dependent_launch = false;
    for (int patch = 0; patch < patches_.count(); ++patch) {
      for (int pair = 0; pair < shape_.head_size() / 2; ++pair)
        angles_.push_back(static_cast<float>(patches_.angle(patch, pair)));
    }
  }

  // Between two calls the residual waits in RAM.
  bool advance() override {
    const auto deadline = std::chrono::steady_clock::now() + backend::kImageTurnTime;
    Arena arena(borrow_(bytes_of_layout<TowerScratch>(shape_, patches_.count())));
    at_ = std::make_unique<TowerScratch>(arena, shape_, patches_.count());
    upload(at_->angles, angles_.data(), angles_.size());
    upload(at_->residual, residual_.data(), residual_.size());
    // Every patch sees all the others, as if it came last.
    const std::vector<RowInfo> rows(kTileRows, RowInfo{.position = patches_.count() - 1});
    upload(at_->rows, rows.data(), rows.size());
    do {
      const bool last = model::run_tower_block(weights_, block_++, *this);
      finish(launch_.stream);
      if (last) return true;
    } while (std::chrono::steady_clock::now() < deadline);
    residual_.resize(static_cast<size_t>(patches_.count()) * shape_.width);
    start_copy(residual_.data(), at_->residual, residual_.size() * sizeof(float), launch_.stream);
    finish(launch_.stream);
    return false;
  }

 private:
  void embed(const Linear& stored, const float* position_table) override {
    const size_t size = shape_.patch_values();
    const HostMemory memory(patches_.count() * size * sizeof(float));
    auto* values = reinterpret_cast<float*>(memory.data());
    std::vector<TableTap> taps;
    constexpr int kJobPatches = 512;  // about a huge page of values
    parallel_for(cpus_, ceil_div(patches_.count(), kJobPatches), [&](size_t job) {
      const int first = static_cast<int>(job) * kJobPatches;
      for (int patch = first; patch < std::min(first + kJobPatches, patches_.count()); ++patch)
        patches_.read(patch, values + patch * size);
    });
    for (int patch = 0; patch < patches_.count(); ++patch) {
      for (const auto [row, weight] : patches_.table_taps(patch)) taps.push_back({row, weight});
    }
    upload(at_->taps, taps.data(), taps.size());
    upload(at_->table, position_table,
           static_cast<size_t>(shape_.table_side) * shape_.table_side * shape_.width);
    const Linear linear = on_gpu(stored, 0);
    each_tile(patches_.count(), [&](size_t first, int count) {
      upload(at_->products, values + first * size, count * size);
      convert_operand(launch_, {at_->products, at_->inner}, count * size);
      add_table_rows(launch_, multiply(linear, at_->inner, count), at_->table, at_->taps + first * kTableTaps,
                     at_->residual + first * shape_.width);
    });
  }

  void read_normed(const model::LayerNorm& norm) override {
    upload(at_->vectors[0], norm.weights, shape_.width);
    upload(at_->vectors[1], norm.bias, shape_.width);
    layer_norm(launch_, at_->residual, patches_.count(), shape_.width, at_->vectors[0], at_->vectors[1],
               shape_.epsilon, at_->input);
  }

  void attention(const Linear& stored_qkv, const Linear& stored_output) override {
    const Linear qkv = on_gpu(stored_qkv, 0);
    const Linear output = on_gpu(stored_output, 1);
    const PaddedHeads heads = heads_of(shape_);
    const AttentionShape shape{.heads = heads.count,
                               .kv_heads = heads.count,
                               .head_size = heads.padded_size,
                               .score_scale = 1 / std::sqrt(static_cast<float>(heads.size))};
    each_tile(patches_.count(), [&](size_t first, int count) {
      const size_t start = first * shape.width();
      split_heads(launch_, multiply(qkv, at_->input + first * shape_.width, count), heads,
                  at_->angles + first * heads.size / 2, at_->queries + start, at_->keys + start,
                  at_->values + start);
    });
    each_tile(patches_.count(), [&](size_t first, int count) {
      attend(launch_, shape, {at_->rows, count},
             {.queries = at_->queries + first * shape.width(),
              .keys = {at_->keys},
              .values = {at_->values},
              .capacity = patches_.count()},
             nullptr, {at_->products});
      join_heads(launch_, at_->products, count, heads, at_->inner);
      add_to_residual(output, first, count);
    });
  }

  void network(const Linear& stored_up, const Linear& stored_down) override {
    const Linear up = on_gpu(stored_up, 0);
    const Linear down = on_gpu(stored_down, 1);
    each_tile(patches_.count(), [&](size_t first, int count) {
      gelu_to_half(launch_, multiply(up, at_->input + first * shape_.width, count), /*exact=*/false,
                   at_->inner);
      add_to_residual(down, first, count);
    });
  }

  void merge(const Linear& stored_up, const Linear& stored_down) override {
    const Linear up = on_gpu(stored_up, 0);
    const Linear down = on_gpu(stored_down, 1);
    each_tile(patches_.count() / kTokenPatches, [&](size_t first, int count) {
      gelu_to_half(launch_, multiply(up, at_->input + first * up.matrix.columns, count), /*exact=*/true,
                   at_->inner);
      add_products(launch_, multiply(down, at_->inner, count), nullptr, at_->products);
      start_copy(&vectors_[first * shape_.output_width], at_->products,
                 sizeof(float) * count * shape_.output_width, launch_.stream);
    });
  }

  static void each_tile(int rows, const auto& work) {
    for (int first = 0; first < rows; first += kTileRows) work(first, std::min(kTileRows, rows - first));
  }

  // RAM that is not pinned has been read when this returns, so it may be a temporary.
  template <class T>
  void upload(T* to, const T* from, size_t count) const {
    if (count > 0) start_copy(to, from, count * sizeof(T), launch_.stream);
  }

  [[nodiscard]] Linear on_gpu(Linear linear, int place) const {
    auto* matrix = reinterpret_cast<uint8_t*>(at_->matrices[place]);
    upload(matrix, std::exchange(linear.matrix.data, matrix), linear.matrix.bytes());
    upload(at_->vectors[place], std::exchange(linear.bias, at_->vectors[place]), linear.matrix.rows);
    return linear;
  }

  [[nodiscard]] Products multiply(const Linear& linear, const Half* input, int count) const {
    const Projection projection{linear.matrix, at_->products};
    matmul(launch_, {&projection, 1}, input, count, {});
    return {at_->products, linear.bias, count, linear.matrix.rows};
  }

  void add_to_residual(const Linear& linear, size_t first, int count) const {
    float* residual = at_->residual + first * shape_.width;
    add_products(launch_, multiply(linear, at_->inner, count), residual, residual);
  }

  const model::TowerShape& shape_;
  const model::TowerWeights weights_;  // in RAM
  const model::Patches patches_;
  const std::span<float> vectors_;
  const CpuSet cpus_;
  const Borrow borrow_;
  LaunchContext launch_;
  std::vector<float> angles_;
  std::vector<float> residual_;
  std::unique_ptr<TowerScratch> at_;
  int block_ = 0;
};

}  // namespace

std::unique_ptr<backend::ImageEncoding> encode_image(const DeviceModel& model,
                                                     std::shared_ptr<const image::Pixels> pixels,
                                                     std::span<float> vectors, const CpuSet& cpus,
                                                     Borrow borrow) {
  return std::make_unique<TowerPass>(model, std::move(pixels), vectors, cpus, std::move(borrow));
}

}  // namespace strata::cuda
