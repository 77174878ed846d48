// Runs single experts on the GPU outside a step, to hold the GPU to the CPU's bits.
#pragma once

#include <vector>

#include "engine/backend/cuda/device_model.h"

namespace strata::cuda {

// Whether the decode kernels and the CPU's give the same bits for this expert and these 1 to 8 input vectors.
// `expert` is ExpertLayout::bytes of ordinary memory.
bool gives_same_bits(const Gpu& gpu, const ExpertLayout& layout, Activation activation, const uint8_t* expert,
                     const std::vector<float>& inputs);

// Throws DeviceFault unless they do for one of the model's experts in each combination of formats.
void compare_experts(const DeviceModel& model);

}  // namespace strata::cuda
