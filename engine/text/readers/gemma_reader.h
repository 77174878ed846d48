// Reads Gemma 4's reply:
//
//   <|channel>thought
//   Reasoning<channel|>The answer<|tool_call>call:water{litres:2}<tool_call|><|tool_response>
//
// A call may lack `call:`, or its markers if it starts the answer. White space around the markers is framing.
//
// A call within reasoning counts if the model stops with no answer. If an answer or a call follows the
// reasoning, or the reply is cut, it was a draft and stays reasoning. So from such a call on, segments wait.
#pragma once

#include <optional>

#include "engine/text/readers/gemma_arguments.h"
#include "engine/text/readers/reader.h"

namespace strata::tools {

class GemmaReader : public Reader {
 public:
  explicit GemmaReader(Options options);

  [[nodiscard]] bool in_reasoning() const override { return in_thought_ && at_ == At::text; }
  [[nodiscard]] bool may_turn_to_reasoning() const override { return just_closed_; }
  [[nodiscard]] std::string strict_opening() const override;

 private:
  enum class At {
    text,
    label,      // The word after the marker of a channel or a turn.
    lead,       // The start of the answer, while it may be markup without its marker.
    head,       // A call up to its opening bracket.
    arguments,  // And what follows them, up to the call's end.
  };

  void read(std::string_view character, Segments& out) override;
  void read_mark(char mark, Segments& out) override;
  void end(Ending ending, Segments& out) override;

  void read_label(std::string_view character, Segments& out);
  void read_lead(std::string_view character, Segments& out);
  void read_head(std::string_view character, Segments& out);
  void read_arguments(std::string_view unit, Segments& out);
  void release(Segments& out);
  [[nodiscard]] std::string_view tool_named() const;
  void start_call(Segments& out);
  void end_call(bool complete, std::string json, Segments& out);
  void say(std::string_view text, Segments& out);
  void drop_drafts(Segments& out);
  Segments& sink(Segments& out) { return unsaid_ ? drafts_ : out; }

  At at_ = At::text;
  bool in_thought_ = false;
  bool just_closed_ = false;
  bool has_thought_ = false;
  bool has_answer_ = false;
  bool after_marker_ = false;  // Of a thought or a call, with no text since.
  bool after_call_ = false;    // Likewise.
  std::string spaces_;         // Framing, unless text follows.
  std::string_view label_;
  std::string held_;  // Of a label, a lead or a head.

  std::optional<GemmaArguments> arguments_;
  std::string strict_opening_;

  // The reasoning from its first call on, read both ways: with its calls, and as the model wrote it.
  Segments drafts_;
  std::optional<std::string> unsaid_;
};

}  // namespace strata::tools
