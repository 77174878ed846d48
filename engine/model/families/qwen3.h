// The dense Qwen3 models, 0.6B to 32B.
#pragma once

#include "engine/model/families/family.h"

namespace strata::model {

inline constexpr Family kQwen3{
    .name = "qwen3",
    .attention = {.normed_heads = true, .rope_pairs = RopePairs::halves},
};

}  // namespace strata::model
