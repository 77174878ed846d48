// The core of decoding: a block multiplies one tile of a matrix by a few vectors.
//
// A tile is a run of whole rows, so it is contiguous in memory. The block asks for all of it at once, in
// 16-byte pieces, and unpacks it from shared memory. That gives full-width reads of formats whose blocks
// are aligned to two bytes, serves VRAM and pinned RAM alike, and can start before the vectors exist.
//
// With eight lanes to a row, the arithmetic is exactly that of kernels/exact.h.
#pragma once

#include "kernels/cuda/quantize.cuh"
#include "kernels/cuda/tile_plan.h"
#include "kernels/exact.h"

namespace strata::cuda {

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
  const float* values[N];
  int count;
  int columns;
  uint4* shared;

  // Neighbouring lanes take neighbouring groups, so each half of the codes has an array of its own.
  __device__ int groups() const { return columns / kGroupValues; }
  __device__ uint4* codes(int vector, int half) const { return shared + (2 * vector + half) * groups(); }

  __device__ GroupSummary* summaries(int vector) const {
    return reinterpret_cast<GroupSummary*>(codes(count, 0)) + vector * groups();
  }

  // The result is there after a barrier.
  __device__ void quantize() const {
    const int eighths = columns / 8;
#pragma unroll
    for (int v = 0; v < N; ++v) {
      if (v >= count) break;
      for (int first = threadIdx.x / kWarp * kWarp; first < eighths; first += kTileThreads) {
        const int mine = first + threadIdx.x % kWarp;
        const QuantizedEight eight = quantize_eight(values[v] + 8 * min(mine, eighths - 1));
        if (mine >= eighths) continue;
        reinterpret_cast<uint2*>(codes(v, mine / 2 % 2) + mine / 4)[mine % 2] = eight.codes;
        if (mine % 4 == 0) summaries(v)[mine / 4] = eight.summary;
      }
    }
  }
};

template <Format F, int N>
__device__ __forceinline__ void dot_blocks(const uint8_t* row, const Vectors<N>& x, int lane, int lanes,
                                           const Codebooks& books, float (&sums)[N]) {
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
#pragma unroll(N == 1 ? 5 : 1)
  for (int i = lane; i < x.columns / 4; i += lanes) {
    const Four stored = reinterpret_cast<const Four*>(row)[i];
#pragma unroll
    for (int v = 0; v < N; ++v) {
      if (v > 0 && v >= x.count) break;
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

// The products of a row with the vectors, shared among `lanes` neighbouring threads. Whole warps call
// this, and threads without a row pass null. Each thread gets the sums over its row's lanes in its warp.
template <int N>
__device__ __forceinline__ void dot_row(Format format, const uint8_t* row, const Vectors<N>& x, int lanes,
                                        const Codebooks& books, float (&sums)[N]) {
  for (float& sum : sums) sum = 0;
  if (row != nullptr) {
    __builtin_assume(__isShared(row));
    const int lane = threadIdx.x & (lanes - 1);
    visit_format(format, [&]<Format F>(FormatTag<F>) {
      if constexpr (is_float(F)) {
        dot_floats<F>(row, x, lane, lanes, sums);
      } else {
        dot_blocks<F>(row, x, lane, lanes, books, sums);
      }
    });
  }
  for (float& sum : sums) sum = reduce_lanes<Sum>(sum, lanes);
}

}  // namespace strata::cuda
