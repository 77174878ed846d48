// The forward pass: the order of every family's operations. A back end supplies the operations.
#pragma once

#include <functional>

#include "engine/model/operations.h"

namespace strata::model {

// The model's layers from `first` on, and its output. With a draft layer, it ends by filling that layer's KV
// cache. A later `first` takes the residual that an earlier call left. It stops before a layer for which
// `stops` says yes, and returns that layer's index. Without an output it stops after the last layer.
std::optional<int> forward(const Weights& weights, Operations& pass, int first,
                           const std::function<bool(const Layer&)>& stops);

// The whole draft layer, and its output.
void forward_draft_layer(const DraftLayer& draft, Operations& pass);

}  // namespace strata::model
