#include "engine/text/tools/scanner.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/json/reader.h"
#include "engine/base/strings.h"
#include "engine/text/tools/tags.h"

namespace strata::tools {
namespace {

template <class Kind>
Kind* last_if(Segments& segments) {
  return segments.empty() ? nullptr : std::get_if<Kind>(&segments.back());
}

Lookahead function_tag(const Lookahead& start) {
  return start.then(kOpenFunction).name_until('>').unquoted();
}

}  // namespace

void append_text(Part part, std::string_view text, Segments& out) {
  if (Text* last = last_if<Text>(out); last != nullptr && last->part == part) {
    last->text += text;
  } else if (!text.empty()) {
    out.emplace_back(Text{part, std::string(text)});
  }
}

void Scanner::feed(std::string_view text, Segments& out) {
  pending_ += text;
  scan(out);
}

void Scanner::finish(Ending ending, Segments& out) {
  // In a call that was cut, what is pending is the start of a tag, and no part of a value.
  const auto in_call = [&] { return (in_tags() && call_.offered) || at_ == At::json_arguments; };
  last_ = ending == Ending::natural || !in_call();
  scan(out);
  if (in_call()) {
    const bool complete = at_ == At::parameters && ending == Ending::natural && !call_.constrained;
    if (complete) arguments_ += '}';
    if (at_ == At::value) value_.break_off(arguments_);
    end_call(complete, out);
  } else if (at_ == At::code && ending == Ending::natural) {
    emit_unclosed_code(out);
  } else if (at_ == At::code || at_ == At::json_object) {
    emit_text(stray_, out);
  }
  if (!after_call_) append_text(part_, spaces_, out);
}

std::string Scanner::strict_opening() const {
  if (at_ == At::json_head) return schemas_.has_strict() ? "{" : "";
  if (!call_.constrained) return "";
  return in_tags() ? fmt::format("{}{}>", kOpenFunction, call_.tool) : at_ == At::json_arguments ? "{" : "";
}

void Scanner::scan(Segments& out) {
  rest_ = std::string_view(pending_).substr(0, complete_utf8_length(pending_));
  const size_t whole = rest_.size();
  for (bool moved = true; moved && !rest_.empty();) {
    const std::string_view before = rest_;
    const bool is_text = in_tags() && !call_.offered;
    moved = step(out);
    if (is_text) {
      emit_text(before.substr(0, before.size() - rest_.size()), out);
      arguments_.clear();
      stray_.clear();
    }
  }
  pending_.erase(0, whole - rest_.size());
  if (at_ != At::json_object) emit_arguments(out);
}

bool Scanner::step(Segments& out) {
  switch (at_) {
    case At::text:
      return scan_text(out);
    case At::code:
      return scan_code(out);
    case At::parameters:
      return scan_parameters(out);
    case At::value_start:
      return scan_value_start();
    case At::value:
      return scan_value();
    case At::json_head:
      return scan_json_head(out);
    case At::json_arguments:
      return scan_json_arguments(out);
    case At::json_tail:
      return scan_json_tail();
    case At::json_object:
      return scan_json_object(out);
    case At::list:
      return scan_list();
  }
  return false;
}

bool Scanner::scan_text(Segments& out) {
  if (rest_.starts_with('<')) return scan_tag(out);
  const std::string_view run = take(rest_.find('<'));
  for (const char byte : run) code_.feed(byte);
  const size_t settled = run.find_last_not_of(kSpaces) + 1;
  if (settled > 0) emit_text(run.substr(0, settled), out);
  spaces_ += run.substr(settled);
  return true;
}

bool Scanner::scan_tag(Segments& out) {
  const Lookahead wrapper = open_marker();
  const Lookahead wrapped = function_tag(wrapper.gap());
  const Lookahead bare = bare_function();
  const Lookahead list = syntax_.form == text::CallForm::json_list ? wrapper.next("[") : wrapper.failed();
  const Lookahead start = Lookahead::first_of({list, wrapper});
  const Lookahead object = start.next("{");
  const Lookahead closer = after_call_
                               ? Lookahead::first_of({ahead().marker(syntax_.close), ahead().end_tag()})
                               : ahead().failed();
  if (Lookahead::first_of({wrapped, bare, object, closer}).undecided()) return false;

  const bool tagged = wrapped.matched() || bare.matched();
  if ((tagged || object.matched()) && code_.holds('<')) {
    code_.feed('<');
    code_.extend_span();
    stray_ = take(1);
    at_ = At::code;
  } else if (tagged) {
    const Lookahead& opener = wrapped.matched() ? wrapped : bare;
    const std::string_view tags = take(opener.length());
    if (schemas_.has(opener.name())) {
      start_call(opener.name(), out);
      arguments_ = "{";
    } else {
      emit_text(tags, out);
      call_ = {.offered = false};
    }
    call_.wrapped = wrapped.matched();
    at_ = At::parameters;
  } else if (object.matched()) {
    in_list_ = list.matched();
    start_json(start);
  } else if (closer.matched()) {
    take(closer.length());
    spaces_.clear();
  } else {
    code_.feed('<');
    emit_text(take(1), out);
  }
  return true;
}

bool Scanner::scan_code(Segments& out) {
  if (code_.holds(rest_.front())) {
    code_.feed(rest_.front());
    stray_ += take(1);
  } else {
    emit_text(std::exchange(stray_, {}), out);
    at_ = At::text;
  }
  return true;
}

bool Scanner::scan_parameters(Segments& out) {
  // No grammar lets these slips through.
  const Lookahead slip = call_.constrained ? ahead().failed() : ahead().gap();
  const Lookahead first_slip = call_.offered && call_.parameters.empty() ? slip : slip.failed();
  const Lookahead again = first_slip.then(kOpenFunction).then(call_.tool).then(">");
  const Lookahead object = first_slip.then("{");
  const Lookahead json = object.next("\"");

  const Lookahead parameter =
      Lookahead::first_of({value_end_.loose_parameter(slip), ahead().next(kOpenParameter).name_until('>')});
  const Lookahead closer = ahead().next(kCloseFunction);
  const Lookahead beyond = Lookahead::first_of(
      {ahead().gap().marker(syntax_.close), ahead().next(syntax_.open), ahead().next(kOpenFunction)});
  const Lookahead other_end_tag = ahead().gap().end_tag();
  const Lookahead goes_on =
      call_.constrained ? closer.then(kMoreParameters) : value_end_.loose_parameter(closer.gap());
  if (Lookahead::first_of({parameter, again, json, goes_on, closer, beyond, other_end_tag}).undecided())
    return false;

  if (parameter.matched()) {
    take(parameter.length());
    arguments_ += call_.parameters.empty() ? "\"" : ",\"";
    append_escaped(parameter.name(), arguments_);
    arguments_ += "\":";
    call_.parameter = *call_.parameters.emplace(parameter.name()).first;
    call_.value.clear();
    value_ = TypedValue(schemas_.types_of(call_.tool, parameter.name()));
    at_ = At::value_start;
  } else if (again.matched()) {
    take(again.length());
  } else if (json.matched()) {
    std::string brace;  // The arguments have theirs already.
    json_ = {};
    json_.feed(take(object.length()), brace);
    in_list_ = false;
    at_ = At::json_arguments;
  } else if (goes_on.matched()) {
    take(closer.length());
  } else if (closer.matched() || beyond.matched()) {
    if (closer.matched()) take(closer.length());
    arguments_ += '}';
    end_call(true, out);
  } else if (other_end_tag.matched()) {
    take(other_end_tag.length());
  } else {
    stray_ += take(1);
  }
  return true;
}

bool Scanner::scan_value_start() {
  const Lookahead line_break = value_end_.start(ahead());
  if (line_break.undecided()) return false;
  take(line_break.length());
  at_ = At::value;
  return true;
}

bool Scanner::scan_value() {
  const auto [kind, bytes] = value_end_.next(ahead());
  if (kind == ValueEnd::Step::Kind::text) {
    const std::string_view text = take(bytes > 0 ? bytes : rest_.find_first_of("\r\n<", 1));
    value_.feed(text, arguments_);
    call_.value += text;
  } else if (kind == ValueEnd::Step::Kind::end) {
    take(bytes);
    value_.close(arguments_);
    at_ = At::parameters;
  }
  return kind != ValueEnd::Step::Kind::wait;
}

// {"name": "water", "arguments": {
bool Scanner::scan_json_head(Segments& out) {
  const Lookahead named = ahead().then("{").next("\"name\"").next(":").next("\"").name_until('"');
  const Lookahead head = named.next(",").next("\"arguments\"").next(":").next("{");
  if (head.undecided()) return false;
  json_ = {};
  at_ = At::json_object;
  if (head.matched() && schemas_.has(head.name())) {
    stray_.clear();
    take(head.length() - 1);
    start_call(head.name(), out);
    at_ = At::json_arguments;
  }
  return true;
}

// The end marker shows that brackets were only left out.
bool Scanner::scan_json_arguments(Segments& out) {
  take(json_.feed(rest_, arguments_));
  if (!rest_.empty() && json_.may_close()) {
    const Lookahead closer =
        Lookahead::first_of({ahead().marker(syntax_.close), ahead().then(kCloseFunction)});
    if (closer.undecided()) return false;
    if (closer.matched()) json_.close(arguments_);
  }
  if (json_.complete() || !rest_.empty()) end_call(json_.complete(), out);
  if (json_.complete()) at_ = At::json_tail;
  return true;
}

// The call's own closing brace, any too many, and another call within the same markers.
bool Scanner::scan_json_tail() {
  const Lookahead brace = ahead().next("}");
  if (brace.undecided()) return false;
  if (brace.matched()) {
    take(brace.length());
  } else if (!in_list_ && ahead().next("{").matched()) {
    start_json(ahead());
  } else {
    at_ = after_json();
  }
  return true;
}

bool Scanner::scan_json_object(Segments& out) {
  stray_ += take(json_.feed(rest_, arguments_));
  if (!json_.complete() && rest_.empty()) return true;
  const std::string text = std::exchange(stray_, {});
  if (emit_whole_call(out)) {
    at_ = At::json_tail;
  } else {
    emit_text(text, out);
    at_ = json_.complete() ? after_json() : At::text;
  }
  return true;
}

bool Scanner::scan_list() {
  const Lookahead comma = ahead().next(",");
  const Lookahead object = comma.next("{");
  const Lookahead closer = ahead().next("]");
  if (Lookahead::first_of({object, closer}).undecided()) return false;
  if (object.matched()) {
    start_json(comma);
  } else {
    if (closer.matched() && after_call_) take(closer.length());
    at_ = At::text;
  }
  return true;
}

void Scanner::start_json(const Lookahead& start) {
  stray_ = take(start.gap().length());
  at_ = At::json_head;
}

Lookahead Scanner::open_marker() const {
  return Lookahead::first_of({ahead().then(syntax_.open), ahead().marker(syntax_.other_open)});
}

// Models sometimes leave out <tool_call>. The tag that follows then tells a call from prose. A grammar cannot
// wait for that, so a strict tool's tag opens a call unless it stands in a sentence.
Lookahead Scanner::bare_function() const {
  const Lookahead function = function_tag(ahead());
  if (schemas_.is_strict(function.name())) return spaces_ == " " ? function.failed() : function;
  const Lookahead tag = Lookahead::first_of({function.next(kOpenParameter), function.next(kCloseFunction)});
  return tag.matched() ? function : tag;
}

std::string_view Scanner::take(size_t bytes) {
  const std::string_view taken = rest_.substr(0, bytes);
  rest_.remove_prefix(taken.size());
  return taken;
}

void Scanner::emit_text(std::string_view text, Segments& out) {
  append_text(part_, std::exchange(spaces_, {}), out);
  append_text(part_, text, out);
  after_call_ = false;
}

// The model forgot to close its code before it went on to whole calls. No grammar has held them, so a strict
// tool's cannot count.
void Scanner::emit_unclosed_code(Segments& out) {
  Segments calls;
  Scanner plain(schemas_, syntax_, part_, constrained_);
  plain.feed(stray_, calls);
  plain.last_ = true;
  plain.scan(calls);
  const bool closed = plain.at_ == At::text && plain.after_call_;
  const auto counts = [&](const Segment& segment) {
    if (const auto* start = std::get_if<CallStarted>(&segment)) return !schemas_.is_strict(start->name);
    if (const auto* end = std::get_if<CallEnded>(&segment)) return end->complete;
    return !std::holds_alternative<Text>(segment);
  };
  if (!closed || !std::ranges::all_of(calls, counts)) return emit_text(stray_, out);
  std::ranges::move(calls, std::back_inserter(out));
  after_call_ = true;
}

void Scanner::emit_arguments(Segments& out) {
  if (arguments_.empty()) return;
  if (last_if<Arguments>(out) == nullptr) out.emplace_back(Arguments{});
  std::get<Arguments>(out.back()).json += std::exchange(arguments_, {});
}

// The arguments may come first, be missing, be called parameters, or be a string of JSON.
bool Scanner::emit_whole_call(Segments& out) {
  const std::string object = std::exchange(arguments_, {});
  if (!json_.complete()) return false;
  try {
    const json::Document document(object);
    const json::Value call = document.root();
    const json::Value given = call["arguments"] ? call["arguments"] : call["parameters"];
    const std::string_view name = call["name"].text();
    if (!schemas_.has(name) || schemas_.is_strict(name))
      return false;  // A grammar writes no call in this way.
    // Without arguments, other fields would be lost.
    if (!given && call.members().size() > (type_of(call["arguments"]) == kNull ? 2 : 1)) return false;
    const json::Document arguments(given.is_text() ? std::string(given.text()) : given ? given.dump() : "{}");
    if (!arguments.root().is_object()) return false;
    start_call(name, out);
    arguments_ = arguments.root().dump();
  } catch (const Error&) {
    return false;
  }
  end_call(true, out);
  return true;
}

void Scanner::start_call(std::string_view name, Segments& out) {
  spaces_.clear();
  code_ = {};
  call_ = {.tool = std::string(name),
           .constrained = constrained_ == Constrained::all_tools || schemas_.is_strict(name)};
  out.emplace_back(CallStarted{call_.tool});
}

void Scanner::end_call(bool complete, Segments& out) {
  at_ = At::text;
  if (!call_.offered) return;
  emit_arguments(out);
  out.emplace_back(CallEnded{complete});
  append_text(part_, trimmed(stray_), out);
  stray_.clear();
  after_call_ = true;
}

}  // namespace strata::tools
