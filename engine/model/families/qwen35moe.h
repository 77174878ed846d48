// Qwen3.5- and Qwen3.6-35B-A3B.
#pragma once

#include "engine/model/families/family.h"

namespace strata::model {

inline constexpr Family kQwen35Moe{
    .name = "qwen35moe",
    .attention = {.normed_heads = true, .gated = true, .rope_pairs = RopePairs::halves},
    .deltanet = DeltaNetFeatures{.output_gate = OutputGate::silu},
    .feed_forward = {.norm = "post_attention_norm",
                     .width_key = "expert_feed_forward_length",
                     .router = RouterKind::softmax_of_chosen,
                     .shared_expert = SharedExpert::sigmoid_gated},
    .draft_layer = true,
    .images = true,
};

}  // namespace strata::model
