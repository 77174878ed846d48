// What stands around an answer and a call's arguments in the forms that have marks. Private to
// engine/grammar.
#pragma once

#include <span>
#include <string_view>

#include "engine/text/chat/reply_syntax.h"
#include "engine/text/grammar/network.h"

namespace strata::grammar {

struct Callee {
  std::string_view name;
  NodeId arguments;  // A rule.
};

// A call and the end of the reply. Only Gemma 4 can make `several`: the others stop after one.
NodeId marked_calls(Builder& out, text::CallForm form, std::span<const Callee> tools, bool several);

// These two are for the forms that have channels.
NodeId answer_channel(Builder& out, text::CallForm form, NodeId answer);
NodeId optional_thought(Builder& out, text::CallForm form, NodeId next);

}  // namespace strata::grammar
