// Gemma 4 26B-A4B.
#pragma once

#include "engine/model/families/family.h"

namespace strata::model {

inline constexpr Family kGemma4{
    .name = "gemma4",
    .attention = {.normed_heads = true,
                  .rope_pairs = RopePairs::halves,
                  .rope_factors = true,
                  .unscaled_scores = true,
                  .normed_values = true,
                  .keys_as_values = true},
    .sliding = SlidingFeatures{.period = 6, .own_rope = true},
    .feed_forward = {.norm = "pre_ffw_norm_2",
                     .width_key = "expert_feed_forward_length",
                     .router = RouterKind::softmax_of_chosen,
                     .shared_expert = SharedExpert::normed_apart,
                     .activation = Activation::geglu,
                     .expert_scales = true},
    .scales = {.logit_cap = "final_logit_softcapping"},
    .widened_embedding = true,
    .normed_results = true,
    .layer_scales = true,
};

}  // namespace strata::model
