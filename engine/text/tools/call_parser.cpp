#include "engine/text/tools/call_parser.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/text/tools/scanner.h"

namespace strata::tools {

struct CallParser::State {
  State(std::shared_ptr<const ToolSchemas> tools, const text::CallSyntax& syntax, Constrained constrained)
      : schemas(std::move(tools)),
        reasoning(*schemas, syntax, Part::reasoning, Constrained::strict_tools),
        answer(*schemas, syntax, Part::answer, constrained) {}

  // Emits the reasoning that comes before any call.
  void release_reasoning(Segments& out) {
    const Text* text = held.empty() ? nullptr : std::get_if<Text>(&held.front());
    if (text == nullptr) return;
    append_text(Part::reasoning, text->text, out);
    unsaid.erase(0, text->text.size());
    held.erase(held.begin());
  }

  // Emits the rest of the reasoning as the model wrote it: its calls were only drafts.
  void drop_drafts(Segments& out) {
    held.clear();
    append_text(Part::reasoning, std::exchange(unsaid, {}), out);
  }

  std::shared_ptr<const ToolSchemas> schemas;
  Scanner reasoning;
  Scanner answer;
  bool answered = false;

  // The rest of the reasoning, read both ways: with its calls, and as the model wrote it.
  Segments held;
  std::string unsaid;
};

CallParser::CallParser(std::shared_ptr<const ToolSchemas> schemas, const text::CallSyntax& syntax,
                       Constrained constrained)
    : state_(std::make_unique<State>(std::move(schemas), syntax, constrained)) {}
CallParser::CallParser(CallParser&&) noexcept = default;
CallParser& CallParser::operator=(CallParser&&) noexcept = default;
CallParser::~CallParser() = default;

void CallParser::feed(Part part, std::string_view text, Segments& out) {
  State& state = *state_;
  if (text.empty()) return;
  if (part == Part::reasoning) {
    state.unsaid += text;
    state.reasoning.feed(text, state.held);
    state.release_reasoning(out);
    return;
  }
  if (!state.answered && !trimmed(text).empty()) {
    state.answered = true;
    state.drop_drafts(out);
  }
  state.answer.feed(text, out);
}

void CallParser::finish(Ending ending, Segments& out) {
  State& state = *state_;
  if (ending == Ending::cut) {
    state.drop_drafts(out);
  } else if (!state.answered) {
    state.reasoning.finish(ending, state.held);
    state.release_reasoning(out);
    std::ranges::move(state.held, std::back_inserter(out));
    if (!state.held.empty()) return;  // The answer is white space after a call.
  }
  state.answer.finish(ending, out);
}

std::string CallParser::strict_opening(Part part) const {
  return (part == Part::reasoning ? state_->reasoning : state_->answer).strict_opening();
}

}  // namespace strata::tools
