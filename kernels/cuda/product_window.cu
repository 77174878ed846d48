#include <bit>
#include <vector>

#include "kernels/cuda/product.h"
#include "kernels/cuda/tile.cuh"

namespace strata::cuda {
namespace {

struct Part {
  Product product;
  int first_block;
  int tile_rows;
  int row_bytes;
  int tile_piece;
  int split_bits;  // 2 to this power warps share each four rows
};

// Shared memory holds the codebook, the tile and the vectors, in that order.
struct Plan {
  Part parts[kMostProducts];
  int part_count;
  int wave;            // blocks that run at once
  int weight_pieces;   // the vectors follow this many 16-byte pieces
  bool copies_values;  // all the matrices are of floats, and there is room
};

// The rows that one block takes.
struct Slice {
  const Part& part;
  int first;
  int rows;

  __device__ Slice(const Plan& plan, int block)
      : part(part_of(plan, block)),
        first((block - part.first_block) * part.tile_rows),
        rows(min(part.tile_rows, part.product.matrix.rows - first)) {}

  __device__ const uint8_t* data() const {
    return part.product.matrix.data + static_cast<size_t>(first) * part.row_bytes;
  }
  __device__ int bytes() const { return rows * part.row_bytes; }

 private:
  __device__ static const Part& part_of(const Plan& plan, int block) {
    int index = 0;
    while (index + 1 < plan.part_count && block >= plan.parts[index + 1].first_block) ++index;
    return plan.parts[index];
  }
};

constexpr int kWarps = kTileThreads / kWarp;

template <int N>
__global__ void __launch_bounds__(kTileThreads, kTilesAtOnce)
    multiply_tiles(const __grid_constant__ Plan plan, Operand input, int rows, const Codebooks* books) {
  extern __shared__ __align__(kLineBytes) uint4 shared[];
  __shared__ float by_warp[kWarps][kWarp];

  if (blockIdx.x > 0) admit_next();  // The first block holds the next kernel back for long enough.
  const Slice slice(plan, blockIdx.x);
  const Part& part = slice.part;
  const Matrix& matrix = part.product.matrix;
  const Tile tile(shared + part.tile_piece, slice.data(), slice.bytes());
  // The second wave of blocks cannot start early, so the first brings its weights near.
  if (const int later = blockIdx.x + plan.wave;
      threadIdx.x == kTileThreads - 1 && blockIdx.x < plan.wave && later < gridDim.x) {
    const Slice next(plan, later);
    prefetch_run(next.data(), next.bytes());
  }
  if (part.tile_piece > 0) copy_codebook(shared, matrix.format, *books);
  const int warp = threadIdx.x / kWarp;
  const int splits = 1 << part.split_bits;
  const int split = warp & (splits - 1);
  const int mine = (warp >> part.split_bits) * kWarpRows + row_in_warp();
  await_inputs();

  for (int done = 0; done < rows; done += N) {
    Vectors<N> x(shared + plan.weight_pieces, matrix.columns, min(N, rows - done), input.values,
                 matrix.columns, [&](int v) { return done + v; });
    if (done > 0) __syncthreads();
    if (!is_float(matrix.format)) x.copy(input.quantized);
    if (plan.copies_values) x.copy_values();
    await_copies();
    __syncthreads();

    // Threads without a row repeat the last.
    const uint8_t* row = tile.data() + min(mine, slice.rows - 1) * part.row_bytes;
    float sum = visit_format(matrix.format, [&]<Format F>(FormatTag<F>) {
      return dot_row<F, false>(row, shared, x, {split, splits, true});
    });
    if (splits > 1) {
      by_warp[warp][threadIdx.x % kWarp] = sum;
      __syncthreads();
      if (split > 0) continue;
#pragma unroll 1
      for (int other = 1; other < splits; ++other) sum += by_warp[warp + other][threadIdx.x % kWarp];
    }
    if (exact_lane() < x.count && mine < slice.rows)
      part.product.output[(done + exact_lane()) * part.product.stride + slice.first + mine] = sum;
  }
}

// A small matrix gets short tiles: more blocks share it, and more warps share a row.
int most_tile_rows(const Matrix& matrix) {
  constexpr int kEnoughTiles = 256;
  const int steps = matrix.columns / (is_float(matrix.format) ? 16 : kGroupValues);
  int rows = kTileThreads / exact::kLanes;
  while (rows > kWarpRows && matrix.rows < rows * kEnoughTiles && kTileThreads / rows * 2 <= steps) rows /= 2;
  return rows;
}

}  // namespace

void multiply_window(const Queue& queue, std::span<const Product> products, const Operand& input, int rows) {
  // The short matrices take longest for their size, so they start first.
  std::vector<Product> sorted(products.begin(), products.end());
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const Product& a, const Product& b) { return a.matrix.rows < b.matrix.rows; });

  Plan plan{.wave = kTilesAtOnce * queue.multiprocessors};
  int blocks = 0;
  size_t weights = 0;
  size_t vector = 0;
  for (Product& product : sorted) {
    const Matrix& matrix = product.matrix;
    if (matrix.empty()) continue;
    if (product.stride == 0) product.stride = matrix.rows;
    const int height = tile_rows(queue, matrix, {}, most_tile_rows(matrix));
    const int codebook = codebook_of(matrix.format).bytes;
    plan.parts[plan.part_count++] = {
        product,       blocks,
        height,        static_cast<int>(matrix.row_bytes()),
        codebook / 16, std::countr_zero(static_cast<unsigned>(kWarps / ceil_div(height, kWarpRows)))};
    blocks += ceil_div(matrix.rows, height);
    weights = std::max(weights, codebook + tile_bytes(matrix, height));
    vector = std::max(vector, vector_bytes(matrix));
  }
  if (blocks == 0) return;
  plan.weight_pieces = static_cast<int>(weights / 16);

  int at_once = rows > 2 ? kVectorsAtOnce : rows;
  while (at_once > 1 && !vectors_fit(queue, weights, vector, at_once)) at_once /= 2;
  const size_t value_bytes = plan.parts[0].product.matrix.columns * sizeof(float);
  plan.copies_values = vector == 0 && vectors_fit(queue, weights, value_bytes, at_once);
  launch(queue,
         at_once == 1   ? multiply_tiles<1>
         : at_once == 2 ? multiply_tiles<2>
                        : multiply_tiles<kVectorsAtOnce>,
         {dim3(blocks), kTileThreads, weights + at_once * (plan.copies_values ? value_bytes : vector),
          queue.block_shared_bytes},
         plan, input, rows, queue.codebooks);
}

}  // namespace strata::cuda
