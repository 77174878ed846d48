#include "engine/text/readers/llama_reader.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/text/chat/marks.h"
#include "engine/text/tools/lookahead.h"
#include "engine/text/tools/typed_value.h"

namespace strata::tools {

LlamaReader::LlamaReader(Options options) : Reader(std::move(options)) {
  if (Reader::options().start == Start::in_answer) at_ = At::text;
}

std::string LlamaReader::strict_opening() const {
  return at_ == At::call && is_strict(tool_) ? text::strict_heading(tool_) + '{' : "";
}

void LlamaReader::read(std::string_view character, Segments& out) {
  if (at_ == At::gap) {
    if (is_space(character) || (after_call_ && (character == ";" || character == "," || character == "}"))) {
      if (is_space(character)) gap_ += character;
      return;
    }
    at_ = character == "{" ? At::head : At::text;
  }
  if (at_ == At::text) return emit_text(Part::answer, std::exchange(gap_, {}).append(character), out);

  if (stream_.feed(character, json_) == 0) {
    end_object(false, out);
    return emit_text(Part::answer, character, out);
  }
  written_ += character;
  if (at_ == At::head) judge_head(out);
  if (stream_.complete()) end_object(false, out);
}

void LlamaReader::read_mark(char /*mark*/, Segments& out) {
  end_object(false, out);
  at_ = At::gap;
}

void LlamaReader::end(Ending ending, Segments& out) {
  end_object(ending == Ending::natural && !is_strict(tool_), out);
  if (!after_call_) emit_text(Part::answer, gap_, out);
}

void LlamaReader::judge_head(Segments& out) {
  const Lookahead start = Lookahead(written_, false).then("{");
  const Lookahead type = start.next("\"type\"").next(":").next("\"function\"").next(",");
  const Lookahead named =
      Lookahead::first_of({type, start}).next("\"name\"").next(":").next("\"").name_until('"');
  const Lookahead key = named.next(",").gap();
  const Lookahead head =
      Lookahead::first_of({key.then("\"parameters\""), key.then("\"arguments\"")}).next(":").next("{");
  const Lookahead other =
      Lookahead::first_of({type, start.next("\"name\""), start.next("\"parameters\""), start.next("'")});
  if (named.matched() && !offers(named.name())) return end_object(false, out);
  if (head.undecided() || (!head.matched() && other.undecided())) return;
  if (head.matched()) {
    tool_ = head.name();
    arguments_start_ = json_.size() - 1;
    out.emplace_back(CallStarted{tool_});
    at_ = At::call;
  } else if (other.matched() && !options().constrained) {
    at_ = At::object;
  } else {
    end_object(false, out);
  }
}

void LlamaReader::end_object(bool may_close, Segments& out) {
  if (at_ == At::gap || at_ == At::text) return;
  // Without any closing brace, arguments may be missing too.
  if (may_close && stream_.may_close() && trimmed(json_).ends_with('}')) stream_.close(json_);
  if (at_ == At::call) end_call(out);
  after_call_ = at_ == At::call || (at_ == At::object && stream_.complete() && emit_other_form(out));
  if (!after_call_) emit_text(Part::answer, gap_ + written_, out);
  at_ = after_call_ && stream_.complete() ? At::gap : At::text;
  gap_ = written_ = json_ = tool_ = "";
  stream_ = {};
}

void LlamaReader::end_call(Segments& out) {
  JsonStream stream;
  std::string arguments;
  std::string rest = json_.substr(arguments_start_);
  rest.erase(0, stream.feed(rest, arguments));
  std::erase_if(rest, [](char byte) { return is_space({&byte, 1}); });
  // Any other field may be an argument, after a stray brace.
  const bool complete = stream.complete() && (rest == "}" || rest == R"(,"type":"function"})");
  emit_arguments(complete ? typed(std::move(arguments)) : std::move(arguments), out);
  out.emplace_back(CallEnded{complete});
}

// The arguments may come first, be missing or be a string of JSON, and the call may be wrapped as a tool is.
bool LlamaReader::emit_other_form(Segments& out) {
  try {
    const json::Document document(json_);
    const json::Value call =
        document.root()["function"].is_object() ? document.root()["function"] : document.root();
    const json::Value given = call["parameters"] ? call["parameters"] : call["arguments"];
    tool_ = (call["name"] ? call["name"] : call["function"]).text();
    const auto is_known = [](const json::Value::Member& member) {
      constexpr std::string_view kFields[] = {"type", "name", "function", "parameters", "arguments"};
      return std::ranges::count(kFields, member.first) != 0;
    };
    if (!offers(tool_) || is_strict(tool_) || !std::ranges::all_of(call.members(), is_known)) return false;
    const json::Document arguments(given.is_text() ? std::string(given.text()) : given ? given.dump() : "{}");
    if (!arguments.root().is_object()) return false;
    out.emplace_back(CallStarted{tool_});
    emit_arguments(typed(arguments.root().dump()), out);
  } catch (const Error&) {
    return false;
  }
  out.emplace_back(CallEnded{true});
  return true;
}

std::string LlamaReader::typed(std::string arguments) const {
  if (options().constrained || is_strict(tool_)) return arguments;
  try {
    const json::Document document(arguments);
    json::Writer repaired;
    bool changed = false;
    repaired.begin_object();
    for (const auto& [name, value] : document.root().members()) {
      const Types types = options().schemas->types_of(tool_, name);
      std::string json;
      if (value.is_text() && (types & kString) == 0) {
        TypedValue typed(types);
        typed.feed(value.text(), json);
        typed.close(json);
        changed |= !json.starts_with('"');
      }
      repaired.key(name).raw(json.empty() ? value.dump() : json);
    }
    return changed ? repaired.end().take() : arguments;
  } catch (const Error&) {
    return arguments;  // They are JSON, but nested too deep or with too large a number.
  }
}

}  // namespace strata::tools
