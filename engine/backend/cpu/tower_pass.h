// The vision tower on the CPU. As in Pass, threads never share a sum, so the bits depend on neither the
// number of workers nor the instruction set.
#pragma once

#include <memory>
#include <span>

#include "engine/backend/backend.h"
#include "engine/backend/workers/pool.h"
#include "engine/model/vision/tower.h"
#include "kernels/cpu/kernels.h"

namespace strata::cpu {

// The RAM that an encoding of the largest image takes while it lasts.
uint64_t tower_scratch_bytes(const model::TowerShape& shape, int threads);

// As Backend::encode_image. All but `pixels` must outlive the result.
std::unique_ptr<backend::ImageEncoding> encode_image(const model::TowerShape& shape,
                                                     const model::TowerWeights& weights,
                                                     std::shared_ptr<const image::Pixels> pixels,
                                                     std::span<float> vectors, backend::Pool& pool, Isa isa);

}  // namespace strata::cpu
