// What a chat samples with where the request is silent.
//
// The model's file comes first, and then its family's model card, which has a row for thinking and one for
// not thinking. A file that only repeats the card's default row says nothing about the other.
#pragma once

#include <string_view>

#include "engine/model/gguf/gguf.h"
#include "engine/serve/request/sampling_options.h"
#include "engine/text/chat/chat.h"

namespace strata::serve {

struct ChatSampling {
  SamplingOptions thinking;
  SamplingOptions not_thinking;

  [[nodiscard]] const SamplingOptions& of(bool thinks) const { return thinks ? thinking : not_thinking; }
};

ChatSampling chat_sampling(const gguf::Files& files, std::string_view architecture,
                           const text::ChatTraits& traits);

}  // namespace strata::serve
