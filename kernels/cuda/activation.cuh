// The activation of a feed-forward network, to the bits of kernels/exact.h.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/exact.h"
#include "kernels/shapes.h"

namespace strata::cuda {

__device__ __forceinline__ float4 activate(Activation activation, float4 gate, float4 up) {
  const auto each = [&](auto function) {
    return float4{function(gate.x, up.x), function(gate.y, up.y), function(gate.z, up.z),
                  function(gate.w, up.w)};
  };
  if (activation == Activation::swiglu) return each([](float g, float u) { return exact::swiglu(g, u); });
  if (activation == Activation::geglu) return each([](float g, float u) { return exact::geglu(g, u); });
  return each([](float g, float u) { return exact::clamped_swiglu(g, u); });
}

}  // namespace strata::cuda
