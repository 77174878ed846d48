#include "kernels/cuda/product.h"
#include "kernels/cuda/tile.cuh"

namespace strata::cuda {
namespace {

struct Part {
  Product product;
  int first_block;
  int tile_rows;
  int row_bytes;
};

struct Plan {
  Part parts[kMostProducts];
  int part_count;
  int tile_pieces;  // the vectors follow this many 16-byte pieces of shared memory
  int vectors_per_pass;
};

template <int N>
__global__ void __launch_bounds__(kTileThreads, N == 1 ? 4 : 3)
    multiply_tiles(const __grid_constant__ Plan plan, const float* input, int rows, const Codebooks* books) {
  extern __shared__ uint4 shared[];
  __shared__ float by_warp[N][kTileThreads / kWarp];

  int index = 0;
  while (index + 1 < plan.part_count && blockIdx.x >= plan.parts[index + 1].first_block) ++index;
  const Part& part = plan.parts[index];
  const Matrix& matrix = part.product.matrix;
  const int first = (blockIdx.x - part.first_block) * part.tile_rows;
  const int tile_rows = min(part.tile_rows, matrix.rows - first);
  const Tile tile(shared, matrix.data + static_cast<size_t>(first) * part.row_bytes,
                  tile_rows * part.row_bytes);
  const int lanes = kTileThreads / part.tile_rows;
  const int mine = threadIdx.x / lanes;
  await_inputs();

  for (int done = 0; done < rows; done += plan.vectors_per_pass) {
    Vectors<N> x{.count = N == 1 ? 1 : min(plan.vectors_per_pass, rows - done),
                 .columns = matrix.columns,
                 .shared = shared + plan.tile_pieces};
    for (int v = 0; v < N; ++v) x.values[v] = input + (done + v) * matrix.columns;
    if (done > 0) __syncthreads();
    if (!is_float(matrix.format)) x.quantize();
    await_copies();
    __syncthreads();

    float sums[N];
    dot_row(matrix.format, mine < tile_rows ? tile.data() + mine * part.row_bytes : nullptr, x, lanes, *books,
            sums);
    const int warp = threadIdx.x / kWarp;
    if (lanes > kWarp) {
      if (threadIdx.x % kWarp == 0) {
        for (int v = 0; v < N; ++v) by_warp[v][warp] = sums[v];
      }
      __syncthreads();
    }
    if (threadIdx.x != mine * lanes || mine >= tile_rows) continue;
#pragma unroll
    for (int v = 0; v < N; ++v) {
      if (v >= x.count) break;
      for (int other = 1; other < lanes / kWarp; ++other) sums[v] += by_warp[v][warp + other];
      const float scale = part.product.silu_scale;
      part.product.output[(done + v) * part.product.stride + first + mine] =
          scale != 0 ? exact::silu(sums[v] * scale) : sums[v];
    }
  }
}

// A small matrix gets short tiles: more blocks share it, and more lanes share a row.
int most_tile_rows(const Matrix& matrix) {
  constexpr int kEnoughTiles = 256;
  const int steps = matrix.columns / (is_float(matrix.format) ? 16 : kGroupValues);
  int rows = kTileThreads / exact::kLanes;
  while (rows > 1 && matrix.rows < rows * kEnoughTiles && kTileThreads / rows * 2 <= steps) rows /= 2;
  return rows;
}

}  // namespace

void multiply_window(const Queue& queue, std::span<const Product> products, const float* input, int rows) {
  Plan plan{};
  int blocks = 0;
  size_t tile = 0;
  size_t vector = 0;
  for (Product product : products) {
    const Matrix& matrix = product.matrix;
    if (matrix.empty()) continue;
    if (product.stride == 0) product.stride = matrix.rows;
    const int height = tile_rows(queue, matrix.row_bytes(), most_tile_rows(matrix));
    plan.parts[plan.part_count++] = {product, blocks, height, static_cast<int>(matrix.row_bytes())};
    blocks += ceil_div(matrix.rows, height);
    tile = std::max(tile, tile_bytes(matrix, height));
    vector = std::max(vector, vector_bytes(matrix));
  }
  if (blocks == 0) return;
  plan.tile_pieces = static_cast<int>(tile / 16);
  plan.vectors_per_pass = vectors_per_pass(tile, vector, rows);
  launch(queue, rows == 1 ? multiply_tiles<1> : multiply_tiles<kVectorsAtOnce>,
         {dim3(blocks), kTileThreads, tile + plan.vectors_per_pass * vector}, plan, input, rows,
         queue.codebooks);
}

}  // namespace strata::cuda
