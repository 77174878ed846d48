// A segment of an interleaved matrix (kernels/formats/interleaved.h) in one thread's registers.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/formats/blocks.h"
#include "kernels/formats/interleaved.h"

namespace strata::cuda {

class LoadedSegment {
 public:
  // The loads are the same code for every format, so that a kernel can start them before it branches.
  __device__ __forceinline__ void load(const uint8_t* matrix, const Segment& segment, unsigned index) {
    const uint8_t* first = matrix + segment.offset(index, 0);
#pragma unroll
    for (int i = 0; i < Segment::kMostPieces; ++i) {
      if (i < segment.pieces)
        pieces_[i] = __ldcs(reinterpret_cast<const uint4*>(first) + i * Segment::kInterleaved);
    }
    // A shorter tail is read with its neighbours, and `tail_shift_` finds it when it is needed.
    const auto tail = reinterpret_cast<uintptr_t>(matrix + segment.offset(index, segment.pieces));
    tail_shift_ = tail % 8 * 8;
    if (segment.tail_bytes > 0)
      tail_ = __ldcs(reinterpret_cast<const unsigned long long*>(tail & ~uintptr_t{7}));
  }

  // `index` must be known when compiling, or the registers would go to local memory.
  template <Format F>
  __device__ __forceinline__ Group group(int index, const auto& books) const {
    constexpr int kGroups = block_size(F).values / kGroupValues;
    return unpack_block<F>(Block<F>{*this, index / kGroups * block_size(F).bytes}, index % kGroups, books);
  }

  template <Format F>
  __device__ __forceinline__ float value(int index) const {
    return float_in<F>(Block<F>{*this, 0}, index);
  }

 private:
  // Has the members of blocks::Bytes.
  template <Format F>
  struct Block {
    const LoadedSegment& segment;
    int start;

    __device__ __forceinline__ uint32_t u8(int at) const { return bytes(at, 1) & 0xFF; }
    __device__ __forceinline__ uint32_t u16(int at) const { return bytes(at, 2) & 0xFFFF; }
    __device__ __forceinline__ uint32_t u32(int at) const { return bytes(at, 4); }
    __device__ __forceinline__ float f16(int at) const { return half_to_float(u16(at)); }

    template <int kCount, int kStep>
    __device__ __forceinline__ std::array<uint32_t, kCount> words(int at) const {
      std::array<uint32_t, kCount> run;
#pragma unroll
      for (int w = 0; w < kCount; ++w) run[w] = u32(at + 4 * w);
      return run;
    }

    __device__ __forceinline__ uint32_t bytes(int at, int count) const {
      at += start;
      if (at % 4 + count <= 4) return word(at / 4) >> at % 4 * 8;
      return __funnelshift_r(word(at / 4), word(at / 4 + 1), at % 4 * 8);
    }

    __device__ __forceinline__ uint32_t word(int i) const {
      constexpr Segment kSegment = Segment::of(F);
      if (i >= 4 * kSegment.pieces)
        return segment.tail_ >> (kSegment.tail_bytes == 8 ? i % 4 * 32 : segment.tail_shift_);
      const uint4 piece = segment.pieces_[i / 4];
      return i % 4 == 0 ? piece.x : i % 4 == 1 ? piece.y : i % 4 == 2 ? piece.z : piece.w;
    }
  };

  uint4 pieces_[Segment::kMostPieces];
  uint64_t tail_;
  int tail_shift_;
};

}  // namespace strata::cuda
