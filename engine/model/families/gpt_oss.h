// gpt-oss-20b and gpt-oss-120b.
#pragma once

#include "engine/model/families/family.h"

namespace strata::model {

inline constexpr Family kGptOss{
    .name = "gpt-oss",
    .attention = {.biases = true, .rope_pairs = RopePairs::halves, .native_yarn = true, .sinks = true},
    .sliding = SlidingFeatures{.period = 2},
    .feed_forward = {.norm = "post_attention_norm",
                     .width_key = "expert_feed_forward_length",
                     .router = RouterKind::softmax_of_chosen,
                     .activation = Activation::clamped_swiglu,
                     .biases = true},
};

}  // namespace strata::model
