// Matrix products, in two regimes: a few rows, bound by reading the weights, and many, bound by arithmetic.
#pragma once

#include <span>

#include "kernels/cuda/decode_plan.h"
#include "kernels/cuda/quantized.h"
#include "kernels/formats/format.h"

namespace strata::cuda {

struct RowRange {
  int first = 0;
  int end = 0;
};

inline constexpr float kSkippedProduct = -1e30F;

// output[row * stride + i] = matrix[i] . input[row]
struct Projection {
  Matrix matrix;
  float* output = nullptr;
  int stride = matrix.rows;
  // Only for matvec. It may leave these rows unread, and give kSkippedProduct for them.
  const RowRange* skipped = nullptr;
};

// Up to kMostProjections interleaved matrices of any formats times the same 1 to 8 vectors, in one launch.
// Empty matrices are skipped. Block formats take the vectors in int8, and the others their values.
void matvec(const LaunchContext& context, std::span<const Projection> projections, const Operand& input,
            int rows);

inline constexpr int kLeastScratchRows = 128;

// The same for any number of rows, on tensor cores, and for matrices in either order. The weights are rounded
// to F16 in `scratch`, which has room for kLeastScratchRows of their rows or more. The sums are F32.
void matmul(const LaunchContext& context, std::span<const Projection> projections, const Half* input,
            int rows, std::span<Half> scratch);

// Up to kBatchRows rows that are routed to one expert: `count` entries, from `first` on, of a list sorted by
// expert.
struct ExpertBatch {
  const uint8_t* expert;
  int first;
  int count;
};

inline constexpr int kBatchRows = 128;

// matmul for one or two matrices of many experts. `projection.matrix` has no data: each batch's lies `offset`
// bytes into its expert. Entry i of the list reads input row `gather[i]` and writes output row `scatter[i]`;
// either may be null, and then means i.
struct GroupedProjection {
  Projection projection;
  size_t offset = 0;
  uint32_t bias_offset = 0;  // in the same way; 0 without a bias
  const int* gather = nullptr;
  const int* scatter = nullptr;
};

void matmul_grouped(const LaunchContext& context, std::span<const GroupedProjection> projections,
                    const Half* input, const ExpertBatch* batches, int batch_count);

}  // namespace strata::cuda
