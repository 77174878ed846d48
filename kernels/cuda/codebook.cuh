// A format's codebook in shared memory, where random reads cost least.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/formats/format.h"

namespace strata::cuda {

// The whole block calls this. The codebook is there after await_copies and a barrier.
__device__ __forceinline__ void copy_codebook(uint4* shared, Format format, const Codebooks& books) {
  const CodebookPart part = codebook_of(format);
  const auto* from = reinterpret_cast<const uint4*>(reinterpret_cast<const uint8_t*>(&books) + part.offset);
#pragma unroll 1
  for (int i = threadIdx.x; i < part.bytes / 16; i += blockDim.x) copy_through_l1(shared + i, from + i);
}

// Stands in for Codebooks, since unpacking reads only the member of its own format.
struct SharedCodebook {
  const uint64_t *iq2_xxs, *iq2_xs = iq2_xxs, *iq2_s = iq2_xxs, *iq1 = iq2_xxs;
  const uint32_t *iq3_xxs = reinterpret_cast<const uint32_t*>(iq1), *iq3_s = iq3_xxs;

  __device__ explicit SharedCodebook(const uint4* shared)
      : iq2_xxs(reinterpret_cast<const uint64_t*>(shared)) {}
};

}  // namespace strata::cuda
