// The texts that an answer may be. docs/structured-output.md has the subset of JSON Schema and its limits.
//
// Immutable and cheap to copy, so any thread may use it. Compile it where the request is read, off the
// decode thread, and follow it with a Constraint.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include "engine/base/json/reader.h"
#include "engine/text/chat/reply_syntax.h"
#include "engine/text/tools/tool_schemas.h"

namespace strata::grammar {

struct Network;

enum class CallCount { one, one_or_more };

class Grammar {
 public:
  static Grammar json_object();

  // An Error, with the path in the schema's document, for a keyword that cannot be enforced, a schema
  // beyond the limits and one that no value satisfies.
  static Grammar json_schema(const json::Value& schema);

  // Plain text that is one of `choices`, or that the whole of `pattern` matches. After reasoning, line breaks
  // may come first, since they are no part of the answer there.
  static Grammar choice(std::span<const std::string_view> choices, bool after_reasoning);
  static Grammar regex(std::string_view pattern, bool after_reasoning);

  // Calls of any of `tools`, and nothing else; to require a tool by name, pass it alone. A strict tool is
  // refused as by json_schema. Of another's schema, what cannot be enforced is ignored.
  static Grammar tool_calls(std::span<const tools::Tool> tools, const text::CallSyntax& calls,
                            CallCount count);

  // For a reply that is otherwise free: a call from its CallParser::strict_opening on, and then any text. A
  // strict tool is refused as by json_schema.
  static Grammar strict_calls(std::span<const tools::Tool> tools, const text::CallSyntax& calls);

  // For a request that has a response format and tools as well.
  static Grammar either(const Grammar& first, const Grammar& second);

  // If the syntax has channels, a grammar also leads the model into the right one. The first takes a response
  // format there. The second puts text::empty_thought, which the model may leave out, before that or before
  // calls.
  static Grammar in_answer_channel(const Grammar& format, const text::CallSyntax& calls);
  static Grammar after_optional_thought(const Grammar& sequel, const text::CallSyntax& calls);

  [[nodiscard]] const std::shared_ptr<const Network>& network() const { return network_; }

 private:
  explicit Grammar(std::shared_ptr<const Network> network) : network_(std::move(network)) {}

  std::shared_ptr<const Network> network_;
};

}  // namespace strata::grammar
