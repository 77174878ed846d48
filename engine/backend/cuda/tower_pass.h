// The vision tower on the GPU. It keeps nothing there: each matrix crosses the link when its turn comes, into
// memory that is borrowed from the expert cache.
#pragma once

#include "engine/backend/cuda/device_model.h"

namespace strata::cuda {

// Gives so many bytes of VRAM until the back end's next call, or throws an Error.
using Borrow = std::function<uint8_t*(size_t bytes)>;

// See Backend. `model` has a tower, and must outlive the encoding.
std::unique_ptr<backend::ImageEncoding> encode_image(const DeviceModel& model,
                                                     std::shared_ptr<const image::Pixels> pixels,
                                                     std::span<float> vectors, const CpuSet& cpus,
                                                     Borrow borrow);

}  // namespace strata::cuda
