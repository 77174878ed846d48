// Activations and cache entries in int8, with a scale for each group of 32.
#pragma once

#include "kernels/cuda/launch_context.h"
#include "kernels/formats/format.h"

namespace strata::cuda {

struct alignas(8) GroupScale {
  float scale;
  int16_t sums[2];  // of the codes in each half
};

struct QuantizedValues {
  int8_t* codes = nullptr;
  GroupScale* groups = nullptr;

  // `values` is a whole number of groups.
  STRATA_INLINE QuantizedValues operator+(size_t values) const {
    return {codes + values, groups + values / kGroupValues};
  }
};

// The input vectors of a matrix product in F32, F16 and int8, of which those not needed are null. The kernel
// that produces the vectors also converts them, so that the blocks that read them need not.
struct Operand {
  float* values = nullptr;
  Half* halves = nullptr;
  QuantizedValues quantized;
};

// Queries, keys or values as attention reads them: in F16, or in int8 if there are scales.
struct HeadStore {
  void* data = nullptr;
  Half* scales = nullptr;
};

}  // namespace strata::cuda
