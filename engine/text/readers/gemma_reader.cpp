#include "engine/text/readers/gemma_reader.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/text/chat/marks.h"
#include "engine/text/tools/lookahead.h"

namespace strata::tools {
namespace {

namespace mark = text::mark;

constexpr std::string_view kThoughtLabel = "thought\n";
constexpr std::string_view kTurnLabel = "model\n";
constexpr std::string_view kCallLabel = "call:";

}  // namespace

GemmaReader::GemmaReader(Options options) : Reader(std::move(options)) {
  in_thought_ = Reader::options().start == Start::in_reasoning;
  has_answer_ = Reader::options().start == Start::in_answer;
}

std::string GemmaReader::strict_opening() const {
  return at_ == At::arguments && !arguments_->complete() ? strict_opening_ : "";
}

void GemmaReader::read(std::string_view character, Segments& out) {
  just_closed_ = false;
  if (unsaid_ && in_thought_ && at_ != At::label) *unsaid_ += character;
  const bool may_lead = !in_thought_ && (!has_answer_ || after_call_) && !options().constrained;
  if (at_ == At::text && may_lead && !is_space(character)) at_ = At::lead;
  switch (at_) {
    case At::text:
      return say(character, out);
    case At::label:
      return read_label(character, out);
    case At::lead:
      return read_lead(character, out);
    case At::head:
      return read_head(character, out);
    case At::arguments:
      return read_arguments(character, out);
  }
}

void GemmaReader::read_label(std::string_view character, Segments& out) {
  held_ += character;
  if (held_ != label_ && label_.starts_with(held_)) return;
  if (held_.starts_with(trimmed(label_))) held_.erase(0, trimmed(label_).size());
  if (held_ == "\n") held_.clear();
  if (unsaid_ && in_thought_) *unsaid_ += held_;
  release(out);
}

void GemmaReader::read_lead(std::string_view character, Segments& out) {
  held_ += character;
  if (held_ == kCallLabel) {
    at_ = At::head;
  } else if (!kCallLabel.starts_with(held_) && !kThoughtLabel.starts_with(held_)) {
    release(out);
  }
}

void GemmaReader::read_head(std::string_view character, Segments& out) {
  if ((character == "{" || (character == "(" && !options().constrained)) && !tool_named().empty())
    return start_call(out);
  held_ += character;
  if (held_.size() > kMaxNameBytes + kMaxGapBytes) release(out);
}

void GemmaReader::read_arguments(std::string_view unit, Segments& out) {
  const bool was_complete = arguments_->complete();
  std::string json;
  if (arguments_->feed(unit, json)) return emit_arguments(std::move(json), sink(out));
  // After a comma more arguments would follow, so a stray brace has ended them.
  end_call(was_complete && unit != ",", std::move(json), out);
  say(unit.front() == mark::kQuote ? "\"" : unit, out);
}

void GemmaReader::read_mark(char mark, Segments& out) {
  just_closed_ = false;
  if (unsaid_ && in_thought_ && mark == mark::kQuote) *unsaid_ += '"';
  if (at_ == At::head && mark == mark::kCallEnd && !tool_named().empty() && !is_strict(tool_named())) {
    start_call(out);
    read_arguments("}", out);
  }
  if (at_ == At::arguments) {
    if (mark == mark::kQuote) return read_arguments({&mark, 1}, out);
    std::string json;
    const bool complete = arguments_->close(mark == mark::kCallEnd, json);
    end_call(complete, std::move(json), out);
  }
  if (at_ == At::label || (at_ == At::lead && mark == mark::kEnd && trimmed(held_) == trimmed(kThoughtLabel)))
    held_.clear();
  release(out);

  if (mark == mark::kQuote) {
    say("\"", out);
  } else if (mark == mark::kCall) {
    if (in_thought_ && !unsaid_) unsaid_ = spaces_;
    at_ = At::head;
  } else if (mark == mark::kEnd) {
    if (std::exchange(in_thought_, false)) spaces_.clear();
    just_closed_ = after_marker_ = true;
  } else if (mark == mark::kChannel || mark == mark::kStart) {
    if (!in_thought_ && has_answer_ && !after_call_) emit_text(Part::answer, spaces_, out);
    spaces_.clear();
    in_thought_ = mark == mark::kChannel;
    after_marker_ = true;
    label_ = in_thought_ ? kThoughtLabel : kTurnLabel;
    at_ = At::label;
  }
}

void GemmaReader::end(Ending ending, Segments& out) {
  if (at_ == At::arguments) {
    std::string json;
    if (ending == Ending::cut) arguments_->break_off(json);
    const bool complete = ending == Ending::cut ? arguments_->complete() : arguments_->close(false, json);
    end_call(complete, std::move(json), out);
  }
  if (at_ == At::label || (at_ == At::head && ending == Ending::cut)) held_.clear();
  release(out);
  if (ending == Ending::cut) drop_drafts(out);
  std::ranges::move(drafts_, std::back_inserter(out));
  if (!in_thought_ && !after_call_ && (!after_marker_ || options().constrained))
    emit_text(Part::answer, spaces_, out);
}

// What was held back is text after all.
void GemmaReader::release(Segments& out) {
  at_ = At::text;
  say(std::exchange(held_, {}), out);
}

std::string_view GemmaReader::tool_named() const {
  const std::string_view head = trimmed(held_);
  for (const std::string_view label : {kCallLabel, std::string_view(":"), std::string_view()}) {
    if (!head.starts_with(label)) continue;
    if (const std::string_view name = trimmed(head.substr(label.size())); offers(name)) return name;
  }
  return {};
}

void GemmaReader::start_call(Segments& out) {
  const std::string tool(tool_named());
  if (!in_thought_) drop_drafts(out);
  strict_opening_ = is_strict(tool) ? text::strict_heading(tool) + '{' : "";
  arguments_.emplace(options().constrained || is_strict(tool) ? nullptr : options().schemas.get(), tool);
  sink(out).emplace_back(CallStarted{tool});
  emit_arguments("{", sink(out));
  held_.clear();
  spaces_.clear();
  at_ = At::arguments;
}

void GemmaReader::end_call(bool complete, std::string json, Segments& out) {
  emit_arguments(std::move(json), sink(out));
  sink(out).emplace_back(CallEnded{complete});
  after_call_ = true;
  at_ = At::text;
}

void GemmaReader::say(std::string_view text, Segments& out) {
  const size_t settled = text.find_last_not_of(kSpaces) + 1;
  if (settled > 0) {
    if (!in_thought_) drop_drafts(out);
    bool& has_text = in_thought_ ? has_thought_ : has_answer_;
    std::string words = std::exchange(spaces_, {}).append(text.substr(0, settled));
    if (after_marker_ && (in_thought_ || (!has_text && !options().constrained))) {
      words.erase(0, words.find_first_not_of('\n'));
      if (has_text) words.insert(0, "\n\n");
    }
    emit_text(in_thought_ ? Part::reasoning : Part::answer, words, sink(out));
    has_text = true;
    after_marker_ = after_call_ = false;
  }
  spaces_ += text.substr(settled);
}

void GemmaReader::drop_drafts(Segments& out) {
  if (!unsaid_) return;
  emit_text(Part::reasoning, unsaid_->substr(0, unsaid_->find_last_not_of(kSpaces) + 1), out);
  unsaid_.reset();
  drafts_.clear();
}

}  // namespace strata::tools
