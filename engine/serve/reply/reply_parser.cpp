#include "engine/serve/reply/reply_parser.h"

#include <utility>

#include "engine/base/strings.h"

namespace strata::serve {
namespace {

using tools::Part;

// Joins it to the last piece where it can, so that a token that is fed by the byte still makes one.
void append(tools::Segment piece, tools::Segments& out) {
  const auto* text = std::get_if<tools::Text>(&piece);
  const auto* arguments = std::get_if<tools::Arguments>(&piece);
  const bool same_kind = !out.empty() && out.back().index() == piece.index();
  if (same_kind && text != nullptr && std::get<tools::Text>(out.back()).part == text->part) {
    std::get<tools::Text>(out.back()).text += text->text;
  } else if (same_kind && arguments != nullptr) {
    std::get<tools::Arguments>(out.back()).json += arguments->json;
  } else {
    out.push_back(std::move(piece));
  }
}

void append_text(Part part, std::string_view text, tools::Segments& out) {
  if (!text.empty()) append(tools::Text{part, std::string(text)}, out);
}

// Null for a syntax without marks, and for a plain completion, which has neither reasoning nor tools.
std::unique_ptr<tools::Reader> reader_for(const Request& request, const text::CallSyntax& syntax) {
  if (!syntax.has_marks() || (request.reasoning == Reasoning::none && !request.tools)) return nullptr;
  using Start = tools::Reader::Start;
  const Start start = request.reasoning == Reasoning::open   ? Start::in_reasoning
                      : request.reasoning == Reasoning::over ? Start::in_answer
                                                             : Start::turn;
  return tools::Reader::make(syntax.form, {request.tools, start, request.constraint.has_value()});
}

}  // namespace

ReplyParser::ReplyParser(const Request& request, const text::ReplySyntax& syntax)
    : reader_(reader_for(request, syntax.calls)),
      splitter_(request.reasoning, syntax.reasoning),
      schemas_(request.tools),
      may_be_json_(request.constraint.has_value()),
      stop_strings_(request.stop_strings) {
  if (request.tools && !reader_)
    calls_.emplace(request.tools, syntax.calls,
                   request.constraint ? tools::Constrained::all_tools : tools::Constrained::strict_tools);
}

void ReplyParser::feed(std::string_view bytes, tools::Segments& out) {
  find_stop(without_repeats(read(bytes)), out);
}

void ReplyParser::finish(tools::Ending ending, tools::Segments& out) {
  find_stop(without_repeats(read_rest(ending)), out);
  release_answer(out);
}

std::string ReplyParser::strict_opening() const {
  if (reader_) return reader_->strict_opening();
  return calls_ ? calls_->strict_opening(in_reasoning() ? Part::reasoning : Part::answer) : "";
}

tools::Segments ReplyParser::read(std::string_view bytes) {
  if (tools::Segments pieces; reader_) {
    reader_->feed(bytes, pieces);
    return pieces;
  }
  ReplyText text;
  splitter_.feed(bytes, text);
  return find_calls(text);
}

tools::Segments ReplyParser::read_rest(tools::Ending ending) {
  if (tools::Segments pieces; reader_) {
    reader_->finish(ending, pieces);
    return pieces;
  }
  ReplyText text;
  splitter_.finish(text);
  tools::Segments pieces = find_calls(text);
  if (calls_) calls_->finish(ending, pieces);
  return pieces;
}

tools::Segments ReplyParser::find_calls(const ReplyText& text) {
  tools::Segments pieces;
  find_calls_in(Part::reasoning, text.reasoning, pieces);

  // A constrained answer is either calls or JSON, in whose strings `<tool_call>` is only text.
  std::string_view answer = text.answer;
  const size_t start = answer.find_first_not_of(" \t\r\n");
  if (start != std::string_view::npos && std::exchange(may_be_json_, false) && answer[start] != '<' &&
      calls_) {
    const size_t opening = start + first_utf8_char(answer.substr(start)).bytes;
    calls_->feed(Part::answer, answer.substr(0, opening), pieces);
    calls_->finish(tools::Ending::natural, pieces);
    calls_.reset();
    answer.remove_prefix(opening);
  }
  find_calls_in(Part::answer, answer, pieces);
  return pieces;
}

void ReplyParser::find_calls_in(Part part, std::string_view text, tools::Segments& out) {
  if (calls_ && !text.empty()) {
    calls_->feed(part, text, out);
  } else {
    append_text(part, text, out);
  }
}

tools::Segments ReplyParser::without_repeats(tools::Segments pieces) {
  tools::Segments out;
  const auto send = [&](std::string json) {
    if (!json.empty()) out.emplace_back(tools::Arguments{std::move(json)});
  };
  for (tools::Segment& piece : pieces) {
    if (const auto* arguments = std::get_if<tools::Arguments>(&piece)) {
      send(arguments_->feed(arguments->json));
      continue;
    }
    if (const auto* start = std::get_if<tools::CallStarted>(&piece)) {
      arguments_.emplace(*schemas_, start->name);
    } else if (auto* end = std::get_if<tools::CallEnded>(&piece)) {
      send(arguments_->finish());
      end->complete &= !arguments_->contradicted();
    }
    out.push_back(std::move(piece));
  }
  return out;
}

void ReplyParser::find_stop(tools::Segments pieces, tools::Segments& out) {
  for (tools::Segment& piece : pieces) {
    if (!stop_string().empty()) return;
    if (const auto* text = std::get_if<tools::Text>(&piece); text != nullptr && text->part == Part::answer) {
      std::string settled;
      stop_strings_.feed(text->text, settled);
      append_text(Part::answer, settled, out);
      continue;
    }
    release_answer(out);  // No stop string reaches across a call.
    if (const auto* end = std::get_if<tools::CallEnded>(&piece))
      (end->complete ? made_call_ : broke_call_) = true;
    append(std::move(piece), out);
  }
}

void ReplyParser::release_answer(tools::Segments& out) {
  std::string held;
  stop_strings_.flush(held);
  append_text(Part::answer, held, out);
}

}  // namespace strata::serve
