// A model's dense weights in VRAM, in the forms that the kernels read.
#pragma once

#include "engine/backend/cuda/gpu.h"
#include "engine/model/model.h"

namespace strata::cuda {

// The matrices that a decode step takes with `matvec` are interleaved. Hyper-connections in BF16 become F16,
// to which every kernel would round them anyway.
struct DenseWeights {
  DenseWeights(const Gpu& gpu, const model::Model& model, const model::LoadContext& load);

  DeviceMemory memory;
  model::Weights weights;
};

}  // namespace strata::cuda
