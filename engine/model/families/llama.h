// Llama 3, SmolLM2, and other dense models of that design.
#pragma once

#include "engine/model/families/family.h"

namespace strata::model {

inline constexpr Family kLlama{
    .name = "llama",
    .attention = {.biases = true, .rope_factors = true},
};

}  // namespace strata::model
