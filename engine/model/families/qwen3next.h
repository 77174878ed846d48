// Qwen3-Next-80B-A3B and Qwen3-Coder-Next.
#pragma once

#include "engine/model/families/family.h"

namespace strata::model {

inline constexpr Family kQwen3Next{
    .name = "qwen3next",
    .attention = {.normed_heads = true, .gated = true, .rope_pairs = RopePairs::halves},
    .deltanet = DeltaNetFeatures{.output_gate = OutputGate::silu, .grouped_heads = true},
    .feed_forward = {.norm = "post_attention_norm",
                     .width_key = "expert_feed_forward_length",
                     .router = RouterKind::softmax_of_chosen,
                     .shared_expert = SharedExpert::sigmoid_gated},
    .draft_layer = true,
};

}  // namespace strata::model
