// The core of decoding: a block multiplies one tile of a matrix by a few vectors.
//
// A tile is a run of whole rows, so it is contiguous in memory. The block asks for all of it at once, in
// 16-byte pieces, and unpacks it from shared memory. That gives full-width reads of formats whose blocks
// are aligned to two bytes, serves VRAM and pinned RAM alike, and can start before the vectors exist.
//
// A warp takes four rows, with eight lanes to each. If it has them to itself, the arithmetic is exactly that
// of kernels/exact.h.
#pragma once

#include "kernels/cuda/codebook.cuh"
#include "kernels/cuda/quantize.cuh"
#include "kernels/exact.h"

namespace strata::cuda {

// These kernels are bound by reading shared memory. A 16-byte read costs half if threads one or two apart
// read the same bytes, so those one apart share a row, and those two apart share a lane and its activations.
constexpr int kWarpRows = kWarp / exact::kLanes;
__device__ __forceinline__ int exact_lane() { return (threadIdx.x & 1) | (threadIdx.x >> 1 & 6); }
__device__ __forceinline__ int row_in_warp() { return (threadIdx.x >> 1 & 1) | (threadIdx.x >> 3 & 2); }

__device__ __forceinline__ float fold_exact_lanes(float sum) {
  for (const int apart : {8, 4, 1}) sum += __shfl_xor_sync(kWholeWarp, sum, apart);
  return sum;
}

// Bytes of a matrix in shared memory, widened to 16-byte boundaries.
class Tile {
 public:
  __device__ Tile(uint4* shared, const uint8_t* source, int bytes)
      : shared_(shared), skew_(reinterpret_cast<uintptr_t>(source) % 16), pieces_((skew_ + bytes + 15) / 16) {
    const auto* from = reinterpret_cast<const uint4*>(source - skew_);
#pragma unroll 4
    for (int i = threadIdx.x; i < pieces_; i += kTileThreads) copy_16(shared_ + i, from + i);
  }

  __device__ const uint8_t* data() const { return reinterpret_cast<const uint8_t*>(shared_) + skew_; }

  // Writes the tile, once it has arrived, to a place aligned like its source.
  __device__ void keep(uint8_t* landing) const {
    auto* to = reinterpret_cast<uint4*>(landing - skew_);
    for (int i = threadIdx.x; i < pieces_; i += kTileThreads) to[i] = shared_[i];
  }

 private:
  uint4* shared_;
  int skew_;
  int pieces_;
};

// Up to N vectors of `columns` values: as they are for the floating-point formats, and quantised in shared
// memory for the others.
template <int N>
struct Vectors {
  const float* values[N];  // those past `count` repeat the last
  int count;
  int columns;
  uint4* shared;

  // Neighbouring lanes take neighbouring groups, so each half of the codes has an array of its own.
  __device__ int groups() const { return columns / kGroupValues; }
  __device__ uint4* codes(int vector, int half) const { return shared + (2 * vector + half) * groups(); }

  __device__ GroupSummary* summaries(int vector) const {
    return reinterpret_cast<GroupSummary*>(codes(count, 0)) + vector * groups();
  }

  // Vector v becomes row `row_of(v)` of `input`, after await_copies and a barrier. Unless `input` has codes,
  // the block makes them.
  template <class RowOf>
  __device__ __forceinline__ void load(const Operand& input, int stride, bool quantized, RowOf row_of) {
#pragma unroll
    for (int v = 0; v < N; ++v) values[v] = input.values + row_of(min(v, count - 1)) * stride;
    if (!quantized) return;
    if (input.quantized.codes == nullptr) {
      const int fours = columns / 4;
      for (int all = threadIdx.x; all < count * fours; all += kTileThreads) {
        const int v = N == 1 ? 0 : all / fours;
        const int i = all - v * fours;
        const QuantizedFour four = quantize_four(load_4(input.values + row_of(v) * stride + 4 * i));
        reinterpret_cast<uint32_t*>(codes(v, i / 4 % 2) + i / 8)[i % 4] = four.codes;
        if (i % 8 == 0) summaries(v)[i / 8] = four.summary;
      }
      return;
    }
    for (int v = 0; v < count; ++v) {
      const int start = row_of(v) * stride;
      for (int i = threadIdx.x; i < 2 * groups(); i += kTileThreads) {
        copy_16(codes(v, i % 2) + i / 2, input.quantized.codes + start + 16 * i);
        if (i < groups()) copy_8(summaries(v) + i, input.quantized.groups + start / kGroupValues + i);
      }
    }
  }
};

template <Format F, int N>
__device__ __forceinline__ void dot_blocks(const uint8_t* row, const Vectors<N>& x, int lane, int lanes,
                                           const SharedCodebook& books, float (&sums)[N]) {
#pragma unroll 1
  for (int g = lane; g < x.groups(); g += lanes) {
    const Group weights = unpack<F>(row, g, books);
#pragma unroll
    for (int v = 0; v < N; ++v) {
      if (v > 0 && v >= x.count) break;
      int products[2] = {};
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const uint4 codes = x.codes(v, h)[g];
        const uint32_t words[4] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
        for (int w = 0; w < 4; ++w) {
          products[h] =
              __dp4a(static_cast<int>(weights.codes[4 * h + w]), static_cast<int>(words[w]), products[h]);
        }
      }
      const GroupSummary summary = x.summaries(v)[g];
      sums[v] =
          exact::add_group<F>(sums[v], weights, summary.scale, products, {summary.sums[0], summary.sums[1]});
    }
  }
}

template <Format F, int N>
__device__ __forceinline__ void dot_floats(const uint8_t* row, const Vectors<N>& x, int lane, int lanes,
                                           float (&sums)[N]) {
  using Four = std::conditional_t<F == Format::F32, uint4, uint2>;
  float parts[N][4] = {};
#pragma unroll(N == 1 ? 5 : 2)
  for (int i = lane; i < x.columns / 4; i += lanes) {
    const Four stored = reinterpret_cast<const Four*>(row)[i];
#pragma unroll
    for (int v = 0; v < N; ++v) {
      const float4 four = load_4(x.values[v] + 4 * i);
      const float values[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        parts[v][j] = fmaf(float_at<F>(reinterpret_cast<const uint8_t*>(&stored), j), values[j], parts[v][j]);
      }
    }
  }
#pragma unroll
  for (int v = 0; v < N; ++v) sums[v] = exact::fold_four(parts[v]);
}

// The products of a row with the vectors, or the part of them that falls to warp `split` of `splits`. Whole
// warps call this, and threads without a row pass null. All eight of a row's threads get its sums.
template <int N>
__device__ __forceinline__ void dot_row(Format format, const uint8_t* row, const uint4* codebook,
                                        const Vectors<N>& x, float (&sums)[N], int split = 0,
                                        int splits = 1) {
  for (float& sum : sums) sum = 0;
  if (row != nullptr) {
    __builtin_assume(__isShared(row));
    __builtin_assume(__isShared(codebook));
    const int lane = split * exact::kLanes + exact_lane();
    visit_format(format, [&]<Format F>(FormatTag<F>) {
      if constexpr (is_float(F)) {
        dot_floats<F>(row, x, lane, splits * exact::kLanes, sums);
      } else {
        dot_blocks<F>(row, x, lane, splits * exact::kLanes, SharedCodebook(codebook), sums);
      }
    });
  }
#pragma unroll
  for (int v = 0; v < N; ++v) {
    if (v == 0 || v < x.count) sums[v] = fold_exact_lanes(sums[v]);
  }
}

}  // namespace strata::cuda
