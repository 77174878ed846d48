#include "engine/text/grammar/marked_calls.h"

#include "engine/base/json/writer.h"
#include "engine/text/chat/marks.h"

namespace strata::grammar {
namespace {

using namespace text::mark;
using text::CallForm;

NodeId marked(Builder& out, char mark, NodeId next) { return out.literal({&mark, 1}, next); }

// The end of Harmony's header, which may name the content's type.
NodeId message(Builder& out, NodeId content) {
  const NodeId start = marked(out, kMessage, content);
  const NodeId type = out.literal("json", start);
  const NodeId constrained = marked(out, kConstrain, type);
  return out.either(out.either(start, constrained), out.literal(" ", out.either(type, constrained)));
}

NodeId call_channel(Builder& out, NodeId next) {
  return marked(out, kChannel, out.either(out.literal("commentary", next), out.literal("analysis", next)));
}

// The model names the recipient after the channel, and the template before it.
NodeId harmony_call(Builder& out, std::span<const Callee> tools) {
  constexpr std::string_view kTo = " to=functions.";
  NodeId after_channel = kDead;
  NodeId before_channel = kDead;
  for (const Callee& tool : tools) {
    const NodeId content = message(out, out.call(tool.arguments, kAccept));
    after_channel = out.either(after_channel, out.literal(tool.name, content));
    before_channel = out.either(before_channel, out.literal(tool.name, call_channel(out, content)));
  }
  return out.either(call_channel(out, out.literal(kTo, after_channel)), out.literal(kTo, before_channel));
}

NodeId gemma_calls(Builder& out, std::span<const Callee> tools, bool several) {
  const NodeId call = out.declare();
  const NodeId end = marked(out, kCallEnd, out.either(kAccept, several ? call : kDead));
  NodeId named = kDead;
  for (const Callee& tool : tools)
    named = out.either(named, out.literal(tool.name, out.call(tool.arguments, end)));
  return out.define(call, marked(out, kCall, out.literal("call:", named)));
}

NodeId llama_call(Builder& out, std::span<const Callee> tools) {
  const NodeId end = out.literal("}", kAccept);
  NodeId named = kDead;
  for (const Callee& tool : tools) {
    const std::string head = json::Writer().value(tool.name).take() + ", \"parameters\": ";
    named = out.either(named, out.literal(head, out.call(tool.arguments, end)));
  }
  const NodeId call = out.literal("{\"name\": ", named);
  return out.either(call, marked(out, kCall, call));
}

}  // namespace

NodeId marked_calls(Builder& out, CallForm form, std::span<const Callee> tools, bool several) {
  if (form == CallForm::harmony) return harmony_call(out, tools);
  return form == CallForm::gemma ? gemma_calls(out, tools, several) : llama_call(out, tools);
}

NodeId answer_channel(Builder& out, CallForm form, NodeId answer) {
  return form == CallForm::harmony ? marked(out, kChannel, out.literal("final", message(out, answer)))
                                   : answer;
}

NodeId optional_thought(Builder& out, CallForm form, NodeId next) {
  const NodeId sequel =
      form == CallForm::harmony ? marked(out, kStart, out.literal("assistant", next)) : next;
  return out.either(next, out.literal(text::empty_thought(form), sequel));
}

}  // namespace strata::grammar
