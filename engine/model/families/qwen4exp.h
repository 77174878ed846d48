// Qwen3.8-Flash-Next.
#pragma once

#include "engine/model/families/family.h"

namespace strata::model {

inline constexpr Family kQwen4Exp{
    .name = "qwen4exp",
    .residual = Residual::hyper_connected,
    .attention = {.normed_heads = true, .gated = true, .rope_pairs = RopePairs::halves},
    .indexer = IndexerFeatures{.block_tokens = 4},
    .deltanet = DeltaNetFeatures{.output_gate = OutputGate::sigmoid},
    .feed_forward = {.width_key = "expert_feed_forward_length",
                     .router = RouterKind::softmax_of_chosen,
                     .shared_expert = SharedExpert::sigmoid_gated},
    .ngrams = true,
    .draft_layer = true,
    .images = true,
};

}  // namespace strata::model
