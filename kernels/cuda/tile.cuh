// The core of the experts' kernel: a warp multiplies one tile of a matrix by a few vectors, in exactly the
// arithmetic of kernels/exact.h.
//
// A tile is a run of whole rows, so it is contiguous in memory. The warp copies all of it to shared memory
// in 16-byte pieces, and unpacks it there. That gives coalesced reads of formats whose blocks are aligned to
// only two bytes, and serves VRAM and pinned RAM alike.
#pragma once

#include "kernels/cuda/codebook.cuh"
#include "kernels/cuda/decode_plan.h"
#include "kernels/cuda/group_product.cuh"
#include "kernels/cuda/quantize.cuh"

namespace strata::cuda {

// A 16-byte load from shared memory costs half if threads one or two apart read the same address. So threads
// one apart share a weight row, and threads two apart share a lane of exact.h and with it their activations.
static_assert(kWarpRows * exact::kLanes == kWarp);
__device__ __forceinline__ int exact_lane() { return (threadIdx.x & 1) | (threadIdx.x >> 1 & 6); }
__device__ __forceinline__ int row_in_warp() { return (threadIdx.x >> 1 & 1) | (threadIdx.x >> 3 & 2); }

// exact::fold_lanes for N sums at once, as a transposing reduction: lane v gets the v-th total, so each round
// of shuffles can halve the sums that a thread holds.
template <int N>
__device__ __forceinline__ float fold_exact_lanes(const float (&sums)[N]) {
  const auto partner = [](float sum, int distance) { return __shfl_xor_sync(kFullMask, sum, distance); };
  const auto exchange = [&](float even, float odd, int distance) {
    const bool is_odd = (threadIdx.x & distance) != 0;
    return (is_odd ? odd : even) + partner(is_odd ? even : odd, distance);
  };
  float own[N];
#pragma unroll
  for (int v = 0; v < N; ++v) own[v] = sums[v] + partner(sums[v], 8);
  if constexpr (N == 4) {
    return exchange(exchange(own[0], own[2], 4), exchange(own[1], own[3], 4), 1);
  } else {
    static_assert(N == 1);
    const float pairs = own[0] + partner(own[0], 4);
    return pairs + partner(pairs, 1);
  }
}

// Bytes of global memory. In shared memory they keep their offset within a 128-byte line.
struct Tile {
  const uint8_t* source;
  int bytes;

  // Starts the copy. `shared` is aligned to 128 bytes.
  __device__ void copy_to(uint4* shared) const {
    const auto* from = reinterpret_cast<const uint4*>(source - line_offset());
    each_piece([&](int i) { copy_16_evict_first(shared + i, from + i); });
  }

  __device__ const uint8_t* in(const uint4* shared) const {
    return reinterpret_cast<const uint8_t*>(shared) + line_offset();
  }

  // Writes the copy to global memory with the same alignment as the source.
  __device__ void store(const uint4* shared, uint8_t* destination) const {
    auto* to = reinterpret_cast<uint4*>(destination - line_offset());
    each_piece([&](int i) { to[i] = shared[i]; });
  }

 private:
  __device__ int line_offset() const { return reinterpret_cast<uintptr_t>(source) % kLineBytes; }

  template <class Visit>
  __device__ __forceinline__ void each_piece(Visit visit) const {
    const int lane = threadIdx.x % kWarp;
    const int end = (line_offset() + bytes + 15) / 16;
    if (lane >= line_offset() / 16 && lane < end) visit(lane);
#pragma unroll 4
    for (int i = lane + kWarp; i < end; i += kWarp) visit(i);
  }
};

// Eight quantised groups of one vector in shared memory. Groups 4 to 7 store their two halves swapped, so
// that eight lanes can load their first halves without a bank conflict.
struct Stripe {
  uint4 halves[2 * exact::kLanes];
  GroupScale summaries[exact::kLanes];

  __device__ static int place(int half) { return half ^ half >> 3; }

  // Eight neighbouring threads put a group. `i` counts fours from the vector's start.
  __device__ void put(unsigned i, float4 values) {
    const QuantizedFour four = quantize_four(values);
    reinterpret_cast<uint32_t*>(halves + place(i / 4 % 16))[i % 4] = four.codes;
    if (i % 8 == 0) summaries[i / 8 % 8] = four.summary;
  }

  // Starts to copy 16 codes. `i` counts sixteens from the start of `vector`.
  __device__ void copy(unsigned i, QuantizedValues vector) {
    copy_through_l1(halves + place(i % 16), reinterpret_cast<const uint4*>(vector.codes) + i);
    if (i % 2 == 0) copy_through_l1(summaries + i / 2 % 8, vector.groups + i / 2);
  }
};
static_assert(sizeof(Stripe) == kStripeBytes);

// The sums of the vectors past `count` stay 0.
template <Format F, int N>
__device__ __forceinline__ void dot_blocks(const uint8_t* row, int columns, const Stripe (*stripes)[N],
                                           int count, const SharedCodebook& books, float (&sums)[N]) {
  __builtin_assume(__isShared(row));
  const unsigned lane = exact_lane();
#pragma unroll 1
  for (int group = lane; group < columns / kGroupValues; group += exact::kLanes) {
    const Group weights = unpack<F>(row, lane, books);
#pragma unroll
    for (int v = 0; v < N; ++v) {
      if (v > 0 && v >= count) break;
      const Stripe& x = (*stripes)[v];
      sums[v] = add_group<F>(sums[v], weights, x.halves[Stripe::place(2 * lane)],
                             x.halves[Stripe::place(2 * lane + 1)], x.summaries[lane]);
    }
    row += bytes_of(F, exact::kLanes * kGroupValues);
    ++stripes;
  }
}

template <Format F>
__device__ __forceinline__ float dot_floats(const uint8_t* row, int columns, const float* vector) {
  using Four = std::conditional_t<F == Format::F32, uint4, uint2>;
  float parts[4] = {};
#pragma unroll 2
  for (int i = exact_lane(); i < columns / 4; i += exact::kLanes) {
    const Four stored = reinterpret_cast<const Four*>(row)[i];
    const float4 four = load_4(vector + 4 * i);
    const float values[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int j = 0; j < 4; ++j)
      parts[j] = fmaf(float_at<F>(reinterpret_cast<const uint8_t*>(&stored), j), values[j], parts[j]);
  }
  return exact::fold_four(parts);
}

}  // namespace strata::cuda
