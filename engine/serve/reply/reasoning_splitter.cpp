#include "engine/serve/reply/reasoning_splitter.h"

#include <algorithm>
#include <utility>

#include "engine/base/strings.h"

namespace strata::serve {
namespace {

std::string_view without_leading_line_breaks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

}  // namespace

ReasoningSplitter::ReasoningSplitter(Reasoning reasoning, const text::ReasoningSyntax& syntax)
    : state_(reasoning == Reasoning::possible ? State::undecided : State::answer),
      open_marker_(syntax.open()),
      reasoning_end_({std::string(syntax.close())}) {
  if (reasoning == Reasoning::open) state_ = State::before_reasoning;
}

void ReasoningSplitter::feed(std::string_view bytes, ReplyText& out) {
  cut_character_ += bytes;
  const size_t whole = complete_utf8_length(cut_character_);
  route(valid_utf8(std::string_view(cut_character_).substr(0, whole)), out);
  cut_character_.erase(0, whole);
}

void ReasoningSplitter::finish(ReplyText& out) {
  route(valid_utf8(std::exchange(cut_character_, {})), out);
  if (state_ == State::undecided) {
    state_ = State::answer;
    route(opening_, out);
  }
  if (state_ == State::reasoning) {
    out.reasoning += reasoning_;
    reasoning_end_.flush(out.reasoning);
  }
}

// The states follow each other in this order. Each takes its part of the text and leaves the rest.
void ReasoningSplitter::route(std::string_view text, ReplyText& out) {
  if (state_ == State::undecided) text = decide(text);
  if (state_ == State::before_reasoning) text = skip_line_breaks(text, State::reasoning);
  if (state_ == State::reasoning) text = reason(text, out.reasoning);
  if (state_ == State::before_answer) text = skip_line_breaks(text, State::answer);
  if (state_ == State::answer) out.answer += text;
}

std::string_view ReasoningSplitter::decide(std::string_view text) {
  opening_ += text;
  const std::string_view start = without_leading_line_breaks(opening_);
  if (start.starts_with(open_marker_)) {
    state_ = State::before_reasoning;
    return start.substr(open_marker_.size());
  }
  if (!open_marker_.starts_with(start)) state_ = State::answer;
  return opening_;
}

std::string_view ReasoningSplitter::skip_line_breaks(std::string_view text, State next) {
  text = without_leading_line_breaks(text);
  if (!text.empty()) state_ = next;
  return text;
}

std::string_view ReasoningSplitter::reason(std::string_view text, std::string& out) {
  const auto rest = reasoning_end_.feed(text, reasoning_);
  const size_t settled = reasoning_.find_last_not_of('\n') + 1;  // 0 if there are only line breaks
  out.append(reasoning_, 0, settled);
  reasoning_.erase(0, settled);
  if (rest) state_ = State::before_answer;
  return rest.value_or("");
}

}  // namespace strata::serve
