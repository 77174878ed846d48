#include "engine/backend/cpu/tower_pass.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <deque>
#include <limits>
#include <numbers>

#include "engine/backend/cpu/table.h"
#include "engine/backend/cpu/vector_math.h"
#include "engine/base/platform/memory.h"
#include "engine/model/vision/patches.h"

namespace strata::cpu {
namespace {

using model::kTokenPatches;
using model::Linear;

// A thread takes so many vectors through a whole product: enough that arithmetic and not memory sets the
// pace, and few enough that they stay in the L2 cache.
constexpr int kTileRows = 48;
// In attention it takes so many strips of queries through so many keys at a time.
constexpr int kStrips = 4;
constexpr int kTileKeys = 64;

struct Strip {
  alignas(64) float queries[model::kMostTowerHeadSize][kStripLanes];
  StripSoftmax softmax;
  alignas(64) float sums[model::kMostTowerHeadSize][kStripLanes];
};

struct AttentionScratch {
  Strip strips[kStrips];
  alignas(64) float scores[kTileKeys][kStripLanes];
  float keys[kTileKeys * model::kMostTowerHeadSize];
  float values[kTileKeys * model::kMostTowerHeadSize];
};

struct TowerScratch {
  TowerScratch(Arena& arena, const model::TowerShape& shape, int patches, int threads)
      : residual(arena, patches, shape.width),
        input(arena, patches, shape.width),
        qkv(arena, patches, 3 * shape.width),
        inner(arena, threads, kTileRows * widest(shape)),
        results(arena, threads, kTileRows * shape.width),
        ones(arena.take<float>(widest(shape))),
        attention(arena.take<AttentionScratch>(threads)) {}

  static int widest(const model::TowerShape& shape) {
    return std::max({shape.padded_inner_width(), shape.patch_values(), kTokenPatches * shape.width});
  }

  Vectors residual;  // These three are by patch, and the others by thread.
  Vectors input;
  Vectors qkv;
  Vectors inner;
  Vectors results;
  float* ones;
  AttentionScratch* attention;
};

size_t scratch_bytes(const model::TowerShape& shape, int patches, int threads) {
  Arena arena;
  const TowerScratch measured(arena, shape, patches, threads);
  return arena.used_bytes();
}

class TowerPass final : public backend::ImageEncoding, model::TowerOperations {
 public:
  TowerPass(const model::TowerShape& shape, const model::TowerWeights& weights,
            std::shared_ptr<const image::Pixels> pixels, std::span<float> vectors, backend::Pool& pool,
            Isa isa)
      : shape_(shape),
        weights_(weights),
        patches_(shape, std::move(pixels)),
        vectors_(vectors),
        pool_(pool),
        kernels_(kernels_for(isa)),
        memory_(scratch_bytes(shape, patches_.count(), pool.workers() + 1)),
        arena_(memory_.data()),
        scratch_(arena_, shape, patches_.count(), pool.workers() + 1) {
    assert(std::ssize(vectors) == int64_t{patches_.count()} / kTokenPatches * shape.output_width);
    std::fill_n(scratch_.ones, TowerScratch::widest(shape), 1.0F);
  }

  // A block of a large image takes seconds, so its operations only queue their work, which runs a few tiles
  // for each thread at a time.
  bool advance() override {
    if (queue_.empty()) is_last_ = model::run_tower_block(weights_, block_++, *this);
    const auto deadline = std::chrono::steady_clock::now() + backend::kImageTurnTime;
    while (!queue_.empty() && std::chrono::steady_clock::now() < deadline) {
      Tiles& tiles = queue_.front();
      const int count = std::min(tiles.count - tiles.done, 4 * (pool_.active_workers() + 1));
      pool_.run(count, [&](int tile, int thread) { tiles.run(tiles.done + tile, thread); });
      tiles.done += count;
      if (tiles.done == tiles.count) queue_.pop_front();
    }
    return is_last_ && queue_.empty();
  }

 private:
  struct Tiles {
    int count;
    std::function<void(int tile, int thread)> run;
    int done = 0;
  };

  void embed(const Linear& linear, const float* position_table) override {
    each_tile(patches_.count(), [=, this](int first, int count, int thread) {
      float* values = scratch_.inner[thread];
      for (int i = 0; i < count; ++i) patches_.read(first + i, values + i * shape_.patch_values());
      apply(linear, values, count, scratch_.residual[first]);
      for (int patch = first; patch < first + count; ++patch) {
        for (const auto [row, weight] : patches_.table_taps(patch))
          add_scaled(scratch_.residual[patch], position_table + row * shape_.width, weight, shape_.width);
      }
    });
  }

  void read_normed(const model::LayerNorm& norm) override {
    const int width = shape_.width;
    each_tile(patches_.count(), [=, this](int first, int count, int /*thread*/) {
      for (int patch = first; patch < first + count; ++patch) {
        float* input = scratch_.input[patch];
        std::copy_n(scratch_.residual[patch], width, input);
        add_scaled(input, scratch_.ones, -dot(input, scratch_.ones, width) / static_cast<float>(width),
                   width);
        norm_in_place(input, norm.weights, shape_.epsilon, width);
        add_bias(input, norm.bias, width);
      }
    });
  }

  // The heads' outputs take the input's place.
  void attention(const Linear& qkv, const Linear& output) override {
    const int size = shape_.head_size();
    each_tile(patches_.count(), [=, this](int first, int count, int /*thread*/) {
      apply(qkv, scratch_.input[first], count, scratch_.qkv[first]);
      for (int patch = first; patch < first + count; ++patch) {
        const Rotation rotation({.size = size}, [&](int pair) { return patches_.angle(patch, pair); });
        for (int head = 0; head < 2 * shape_.heads; ++head) rotation.apply(scratch_.qkv[patch] + head * size);
      }
    });
    const int tiles = ceil_div(patches_.count(), kStrips * kStripLanes);
    const auto run = [=, this](int chunk, int thread) {
      attend(chunk / tiles, chunk % tiles * kStrips * kStripLanes, scratch_.attention[thread]);
    };
    queue_.push_back({shape_.heads * tiles, run});
    each_tile(patches_.count(), [=, this](int first, int count, int thread) {
      add_to_residual(output, scratch_.input[first], first, count, thread);
    });
  }

  void attend(int head, int first_query, AttentionScratch& work) const {
    const int size = shape_.head_size();
    const int queries = std::min(kStrips * kStripLanes, patches_.count() - first_query);
    const std::span strips(work.strips, ceil_div(queries, kStripLanes));
    const auto third = [&](int patch, int which) {
      return scratch_.qkv[patch] + which * shape_.width + head * size;
    };
    const float score_scale = 1 / std::sqrt(static_cast<float>(size));
    for (Strip& strip : strips) {
      strip = {};
      std::ranges::fill(strip.softmax.highest, std::numeric_limits<float>::lowest());
    }
    for (int q = 0; q < queries; ++q) {
      const float* query = third(first_query + q, 0);
      for (int i = 0; i < size; ++i)
        strips[q / kStripLanes].queries[i][q % kStripLanes] = query[i] * score_scale;
    }

    for (int first_key = 0; first_key < patches_.count(); first_key += kTileKeys) {
      const int keys = std::min(kTileKeys, patches_.count() - first_key);
      for (int key = 0; key < keys; ++key) {
        std::copy_n(third(first_key + key, 1), size, work.keys + key * size);
        std::copy_n(third(first_key + key, 2), size, work.values + key * size);
      }
      for (Strip& strip : strips) {
        std::fill_n(work.scores[0], keys * kStripLanes, 0.0F);
        kernels_.multiply_strip({work.keys, keys, size, size, 1}, strip.queries[0], work.scores[0]);
        kernels_.weigh_strip(work.scores[0], keys, strip.softmax, strip.sums[0], size);
        kernels_.multiply_strip({work.values, size, keys, 1, size}, work.scores[0], strip.sums[0]);
      }
    }

    for (int q = 0; q < queries; ++q) {
      const Strip& strip = strips[q / kStripLanes];
      float* output = scratch_.input[first_query + q] + head * size;
      for (int i = 0; i < size; ++i)
        output[i] = strip.sums[i][q % kStripLanes] / strip.softmax.total[q % kStripLanes];
    }
  }

  void network(const Linear& up, const Linear& down) override {
    each_tile(patches_.count(), [=, this](int first, int count, int thread) {
      float* inner = scratch_.inner[thread];
      apply(up, scratch_.input[first], count, inner);
      for (int i = 0; i < count; ++i)
        kernels_.activate(Activation::geglu, inner + i * up.matrix.rows, scratch_.ones, up.matrix.rows);
      add_to_residual(down, inner, first, count, thread);
    });
  }

  void merge(const Linear& up, const Linear& down) override {
    each_tile(patches_.count() / kTokenPatches, [=, this](int first, int count, int thread) {
      float* inner = scratch_.inner[thread];
      apply(up, scratch_.input[first * kTokenPatches], count, inner);
      for (float& value : std::span(inner, count * up.matrix.rows))
        value *= (1 + std::erf(value / std::numbers::sqrt2_v<float>)) / 2;
      apply(down, inner, count, vectors_.data() + static_cast<size_t>(first) * shape_.output_width);
    });
  }

  // Queues calls of `work(first, count, thread)`.
  template <class Work>
  void each_tile(int rows, const Work& work) {
    const auto run = [=](int tile, int thread) {
      work(tile * kTileRows, std::min(kTileRows, rows - tile * kTileRows), thread);
    };
    queue_.push_back({ceil_div(rows, kTileRows), run});
  }

  // For up to kTileRows vectors that lie back to back.
  void apply(const Linear& linear, const float* inputs, int count, float* outputs) const {
    const Matrix& matrix = linear.matrix;
    MatvecOperand products[kTileRows];
    for (int i = 0; i < count; ++i)
      products[i] = {.values = inputs + i * matrix.columns, .output = outputs + i * matrix.rows};
    kernels_.multiply(matrix, 0, matrix.rows, products, count);
    for (int i = 0; i < count; ++i) add_bias(products[i].output, linear.bias, matrix.rows);
  }

  void add_to_residual(const Linear& linear, const float* inputs, int first, int count, int thread) const {
    apply(linear, inputs, count, scratch_.results[thread]);
    add_scaled(scratch_.residual[first], scratch_.results[thread], 1, count * shape_.width);
  }

  const model::TowerShape& shape_;
  const model::TowerWeights& weights_;
  const model::Patches patches_;
  const std::span<float> vectors_;
  backend::Pool& pool_;
  const Kernels& kernels_;
  HostMemory memory_;
  Arena arena_;
  TowerScratch scratch_;
  std::deque<Tiles> queue_;
  int block_ = 0;  // the next to be queued
  bool is_last_ = false;
};

}  // namespace

uint64_t tower_scratch_bytes(const model::TowerShape& shape, int threads) {
  return scratch_bytes(shape, kTokenPatches * shape.most_tokens(), threads);
}

std::unique_ptr<backend::ImageEncoding> encode_image(const model::TowerShape& shape,
                                                     const model::TowerWeights& weights,
                                                     std::shared_ptr<const image::Pixels> pixels,
                                                     std::span<float> vectors, backend::Pool& pool, Isa isa) {
  return std::make_unique<TowerPass>(shape, weights, std::move(pixels), vectors, pool, isa);
}

}  // namespace strata::cpu
