// The matrix-vector products of a decode step. A thread loads one segment of a row into its registers, and
// multiplies it by the vectors in shared memory. The block then adds up each row's segments, in an order that
// depends on the row's length alone.
#include <cassert>
#include <vector>

#include "kernels/cuda/codebook.cuh"
#include "kernels/cuda/group_product.cuh"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/segment.cuh"

namespace strata::cuda {
namespace {

constexpr int kRowThreads = 8;  // that add up a row's segments

struct Projections {
  Projection parts[kMostProjections];
};

// N vectors in shared memory, in the columns of one segment: either F32 values, as [N][values], or codes, as
// [groups][N][32], followed by their GroupScales, as [groups][N].
template <int N>
struct Columns {
  uint8_t* start;
  int count;

  __device__ float* values(int v) const { return reinterpret_cast<float*>(start) + v * count; }
  __device__ uint4* codes(int group, int v) const {
    return reinterpret_cast<uint4*>(start) + 2 * (group * N + v);
  }
  __device__ GroupScale* summary(int group, int v) const {
    return reinterpret_cast<GroupScale*>(start + N * count) + group * N + v;
  }
};

// Vectors past the window's last repeat it, and columns past the matrix's last are zero.
template <int N>
__device__ __forceinline__ void copy_vectors(uint8_t* to, const MatvecPart& part, const Matrix& matrix,
                                             const Operand& input, int rows) {
  const int values = part.segment.values;
  const int value_bits = __ffs(values) - 1;
  const int step = is_float(matrix.format) ? 4 : 16;
#pragma unroll 1
  for (int column = threadIdx.x * step; column < part.row_segments * values;
       column += kMatvecThreads * step) {
    const Columns<N> x{to + (column >> value_bits) * part.vectors_pitch, values};
    const int i = column & (values - 1);
    const auto copy = [&]<class T>(T* shared, const void* global) {
      column < matrix.columns ? copy_through_l1(shared, static_cast<const T*>(global)) : void(*shared = {});
    };
#pragma unroll
    for (int v = 0; v < N; ++v) {
      const unsigned at = min(static_cast<int>(blockIdx.y) * N + v, rows - 1) * matrix.columns + column;
      if (is_float(matrix.format)) {
        copy(reinterpret_cast<uint4*>(x.values(v) + i), input.values + at);
        continue;
      }
      copy(x.codes(i / kGroupValues, v) + i / 16 % 2, input.quantized.codes + at);
      if (i % kGroupValues == 0)
        copy(x.summary(i / kGroupValues, v), input.quantized.groups + at / kGroupValues);
    }
  }
}

template <Format F, int N>
__device__ __forceinline__ void multiply_segment(const LoadedSegment& weights, uint8_t* vectors,
                                                 const SharedCodebook& books, float (&sums)[N]) {
  constexpr int kValues = Segment::of(F).values;
  const Columns<N> x{vectors, kValues};
  if constexpr (is_float(F)) {
    float4 parts[N] = {};
#pragma unroll
    for (int i = 0; i < kValues; i += 4) {
      const float4 four{weights.value<F>(i), weights.value<F>(i + 1), weights.value<F>(i + 2),
                        weights.value<F>(i + 3)};
#pragma unroll
      for (int v = 0; v < N; ++v) parts[v] = fma_4(four, load_4(x.values(v) + i), parts[v]);
    }
#pragma unroll
    for (int v = 0; v < N; ++v) sums[v] = (parts[v].x + parts[v].y) + (parts[v].z + parts[v].w);
  } else {
#pragma unroll
    for (int g = 0; g < kValues / kGroupValues; ++g) {
      const Group group = weights.group<F>(g, books);
#pragma unroll
      for (int v = 0; v < N; ++v)
        sums[v] = add_group<F>(sums[v], group, x.codes(g, v)[0], x.codes(g, v)[1], *x.summary(g, v));
    }
  }
}

template <int N>
__global__ void __launch_bounds__(kMatvecThreads, matvec_blocks_at_once(N))
    multiply_strips(const __grid_constant__ MatvecPlan plan, const __grid_constant__ Projections all,
                    Operand input, int rows, const Codebooks* books) {
  extern __shared__ uint4 shared[];
  int index = 0;
  while (index + 1 < plan.part_count && blockIdx.x >= plan.parts[index + 1].first_block) ++index;
  const MatvecPart& part = plan.parts[index];
  const auto& [matrix, output, stride, skipped] = all.parts[index];
  const int first_row = (blockIdx.x - part.first_block) * part.block_strips * kStripRows;
  const int block_rows = min(part.block_strips * kStripRows, matrix.rows - first_row);
  const unsigned first = first_row * part.row_segments;
  const unsigned count = round_up(block_rows, kStripRows) * part.row_segments;
  uint8_t* vectors = reinterpret_cast<uint8_t*>(shared) + part.vectors_offset;
  auto* sums = reinterpret_cast<float*>(reinterpret_cast<uint8_t*>(shared) + part.sums_offset);

  if (skipped != nullptr && first_row >= skipped->first && first_row + block_rows <= skipped->end) {
    await_inputs();
    for (int vector = blockIdx.y * N; vector < min(rows, (blockIdx.y + 1) * N); ++vector) {
      for (int row = threadIdx.x; row < block_rows; row += kMatvecThreads)
        output[vector * stride + first_row + row] = kSkippedProduct;
    }
    return;
  }

  LoadedSegment weights;
  if (threadIdx.x < count) weights.load(matrix.data, part.segment, first + threadIdx.x);
  copy_codebook(shared, matrix.format, *books);
  await_previous();
  copy_vectors<N>(vectors, part, matrix, input, rows);
  await_copies();
  __syncthreads();
  launch_dependents();

#pragma unroll 1
  for (unsigned i = threadIdx.x; i < count;) {
    float own[N] = {};
    uint8_t* columns = vectors + i / kStripRows % part.row_segments * part.vectors_pitch;
    visit_format(matrix.format, [&]<Format F>(FormatTag<F>) {
      multiply_segment<F>(weights, columns, SharedCodebook(shared), own);
    });
#pragma unroll
    for (int v = 0; v < N; ++v) sums[v * count + i] = own[v];
    i += kMatvecThreads;
    if (i < count) weights.load(matrix.data, part.segment, first + i);
  }
  __syncthreads();

  for (int done = 0; done < block_rows * N; done += kMatvecThreads / kRowThreads) {
    const int v = (done + threadIdx.x / kRowThreads) % N;
    const int row = (done + threadIdx.x / kRowThreads) / N;
    const float* from =
        sums + v * count + row / kStripRows * kStripRows * part.row_segments + row % kStripRows;
    float sum = 0;
    for (int s = threadIdx.x % kRowThreads; row < block_rows && s < part.row_segments; s += kRowThreads)
      sum += from[s * kStripRows];
    sum = reduce_lanes<Sum>(sum, kRowThreads);
    const int vector = blockIdx.y * N + v;
    if (threadIdx.x % kRowThreads == 0 && row < block_rows && vector < rows)
      output[vector * stride + first_row + row] = sum;
  }
}

}  // namespace

void matvec(const LaunchContext& context, std::span<const Projection> projections, const Operand& input,
            int rows) {
  Projections all{};
  std::vector<Matrix> matrices;
  for (const Projection& projection : projections) {
    if (projection.matrix.empty()) continue;
    assert(projection.matrix.interleaved);
    all.parts[matrices.size()] = projection;
    matrices.push_back(projection.matrix);
  }
  if (matrices.empty()) return;
  const MatvecPlan plan = plan_matvec(context, matrices, rows);
  constexpr std::array kByVectors{multiply_strips<1>, multiply_strips<2>, multiply_strips<3>,
                                  multiply_strips<4>};
  static_assert(kByVectors.size() == kVectorsAtOnce);
  launch(context, kByVectors[plan.vectors - 1],
         {dim3(plan.blocks, ceil_div(rows, plan.vectors)), kMatvecThreads,
          static_cast<size_t>(plan.shared_bytes), context.block_shared_bytes},
         plan, all, input, rows, context.codebooks);
}

}  // namespace strata::cuda
