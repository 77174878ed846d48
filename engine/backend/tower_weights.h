// Reads a vision tower's weights into RAM, for either back end.
#pragma once

#include "engine/base/platform/memory.h"
#include "engine/model/load_context.h"
#include "engine/model/vision/tower.h"

namespace strata::backend {

// The block for Tower::weights_at. It reports Tower::bytes() of progress. A weight that F16 cannot hold is an
// Error.
HostMemory read_tower_weights(const model::Tower& tower, const model::LoadContext& load);

}  // namespace strata::backend
