// Finds tool calls in a reply as it is generated, in either of Qwen's forms:
//
//   <tool_call>                      <tool_call>
//   <function=water>                 {"name": "water", "arguments": {"litres": 2}}
//   <parameter=litres>               </tool_call>
//   2
//   </parameter>
//   </function>
//   </tool_call>
//
// The syntax names the outer markers. If its form is a list, as Granite's is, that is read too:
//
//   <|tool_call|>[{"name": "water", "arguments": {"litres": 2}}, {"name": "prune", "arguments": {}}]
//
// It comes after the reply has been split at `</think>`: feed it all the reasoning, then the answer.
// White space that leads up to a call, or ends the reply after one, is framing. Whatever turns out to be
// no call comes back as text: so does an example in Markdown code, and a call of a tool that is not on offer.
//
// A call within reasoning counts if the model stops with no answer, as when it never closes its reasoning.
// If an answer follows or the reply is cut, the call was a draft and stays reasoning. So from such a call on,
// segments wait until the answer starts or the reply ends.
//
// Time and memory are linear in the text. One thread at a time.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/text/chat/reply_syntax.h"
#include "engine/text/tools/segment.h"
#include "engine/text/tools/tool_schemas.h"

namespace strata::tools {

class CallParser {
 public:
  explicit CallParser(std::shared_ptr<const ToolSchemas> schemas, const text::CallSyntax& syntax = {},
                      Constrained constrained = Constrained::strict_tools);
  CallParser(CallParser&&) noexcept;
  CallParser& operator=(CallParser&&) noexcept;
  ~CallParser();

  // Appends the segments that `text` settles. The whole is valid UTF-8; a piece may be empty, or end
  // anywhere.
  void feed(Part part, std::string_view text, Segments& out);
  // Once, at the end of the reply: appends what was held back, and ends an open call.
  void finish(Ending ending, Segments& out);

  // While the text is within a call that may be a strict tool's: what opened it, which is `<function=NAME>`
  // or the `{` of JSON. Empty otherwise. It appears with the opening's last byte, and the caller must hold
  // the text from there to Grammar::strict_calls.
  [[nodiscard]] std::string strict_opening(Part part) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strata::tools
