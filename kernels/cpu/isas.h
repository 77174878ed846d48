// Each instruction set's kernels. Private to kernels/cpu.
//
// avx2.cpp and avx512.cpp are compiled with their own flags, so the linker must never take a function
// from them for other code. All that they define has internal linkage, and from outside they use only
// STRATA_INLINE functions and the C library. A test holds their symbol tables to this.
#pragma once

#include "kernels/cpu/kernels.h"

namespace strata::cpu {

extern const Kernels kScalarKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;

}  // namespace strata::cpu
