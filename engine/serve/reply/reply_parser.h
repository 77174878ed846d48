// Turns the bytes that a model generates into reasoning, an answer and tool calls, and ends the answer at a
// stop string:
//
//   bytes -> ReasoningSplitter -> tools::CallParser -> tools::UniqueArguments -> stop strings -> pieces
//
// Where the syntax has marks, a tools::Reader takes the place of the first two.
//
// Stop strings come last, so they see the answer's text as the client will, and nothing of a call. What comes
// out is valid UTF-8, and but for the places where it is cut does not depend on where tokens cut the bytes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/serve/reply/marker_search.h"
#include "engine/serve/reply/reasoning_splitter.h"
#include "engine/serve/request/request.h"
#include "engine/text/readers/reader.h"
#include "engine/text/tools/call_parser.h"
#include "engine/text/tools/unique_arguments.h"

namespace strata::serve {

class ReplyParser {
 public:
  explicit ReplyParser(const Request& request, const text::ReplySyntax& syntax = {});

  // Appends to `out` the pieces that these bytes settle.
  void feed(std::string_view bytes, tools::Segments& out);
  // At the end of the reply: appends what was held back.
  void finish(tools::Ending ending, tools::Segments& out);

  // If so, feed it what grammar::TokenIndex spells.
  [[nodiscard]] bool reads_marks() const { return reader_ != nullptr; }
  [[nodiscard]] bool in_reasoning() const {
    return reader_ ? reader_->in_reasoning() : splitter_.in_reasoning();
  }
  [[nodiscard]] bool in_character() const {
    return reader_ ? reader_->in_character() : splitter_.in_character();
  }
  [[nodiscard]] bool may_turn_to_reasoning() const { return reader_ && reader_->may_turn_to_reasoning(); }
  [[nodiscard]] bool made_call() const { return made_call_; }
  [[nodiscard]] bool broke_call() const { return broke_call_; }
  // As tools::CallParser's.
  [[nodiscard]] std::string strict_opening() const;
  // The one that was met, or nothing.
  [[nodiscard]] const std::string& stop_string() const { return stop_strings_.found(); }

 private:
  tools::Segments read(std::string_view bytes);
  tools::Segments read_rest(tools::Ending ending);
  tools::Segments find_calls(const ReplyText& text);
  void find_calls_in(tools::Part part, std::string_view text, tools::Segments& out);
  tools::Segments without_repeats(tools::Segments pieces);
  void find_stop(tools::Segments pieces, tools::Segments& out);
  void release_answer(tools::Segments& out);

  std::unique_ptr<tools::Reader> reader_;
  ReasoningSplitter splitter_;
  std::shared_ptr<const tools::ToolSchemas> schemas_;
  std::optional<tools::CallParser> calls_;
  std::optional<tools::UniqueArguments> arguments_;  // of the latest call
  bool may_be_json_;                                 // the answer is constrained, and has not begun
  MarkerSearch stop_strings_;
  bool made_call_ = false;
  bool broke_call_ = false;  // some call ended with only a prefix of its arguments
};

}  // namespace strata::serve
