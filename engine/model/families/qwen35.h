// The dense Qwen3.5 models and their successors, such as Qwen3.8-27B.
#pragma once

#include "engine/model/families/family.h"

namespace strata::model {

inline constexpr Family kQwen35{
    .name = "qwen35",
    .attention = {.normed_heads = true, .gated = true, .rope_pairs = RopePairs::halves},
    .deltanet = DeltaNetFeatures{.output_gate = OutputGate::silu},
    .feed_forward = {.norm = "post_attention_norm"},
    .draft_layer = true,
    .images = true,
};

}  // namespace strata::model
