#include "engine/text/tools/value_end.h"

#include "engine/text/tools/tags.h"
#include "engine/text/tools/typed_value.h"

namespace strata::tools {
namespace {

using Kind = ValueEnd::Step::Kind;

constexpr int kMaxEndTags = 4;               // In a row, between a value and </tool_call>.
constexpr std::string_view kStem = "param";  // Of every spelling of the tags.
constexpr std::string_view kBeforeMention = " \t`'\"(";

Lookahead parameter_tag(const Lookahead& start) { return start.then(kOpenParameter).name_until('>'); }

std::string as_json(std::string_view text, Types types) {
  TypedValue value(types);
  std::string json;
  value.feed(text, json);
  value.close(json);
  return json;
}

// Of one of `types`, which has no string.
bool starts_value(std::string_view text, Types types) {
  const bool container = (types & (kArray | kObject)) != 0 && trimmed(text).find_first_of("[{(") == 0;
  return container || !as_json(text, types).starts_with('"');
}

}  // namespace

Lookahead ValueEnd::start(const Lookahead& ahead) {
  const Lookahead line_break = Lookahead::first_of({ahead.then("\r\n"), ahead.maybe("\n")});
  value_ = {.on_own_line = line_break.length() > 0, .after_crlf = line_break.length() > 1};
  const Lookahead again = line_break.then(kOpenParameter).then(call_.parameter).then(">\n");
  return call_.constrained ? line_break : Lookahead::first_of({again, line_break});
}

ValueEnd::Step ValueEnd::next(const Lookahead& ahead) {
  const Lookahead line_break = (value_.after_crlf ? ahead.maybe("\r") : ahead).then("\n");
  const Lookahead start = Lookahead::first_of({line_break, ahead});
  const Lookahead line = value_.empty ? start : line_break;
  const Step step = call_.constrained ? next_constrained(ahead, start, line) : next_free(ahead, start, line);
  if (step.kind == Kind::text) value_.empty = false;
  return step;
}

// The grammar must know at once that a value is over, so here a tag at the start of a line always ends it.
ValueEnd::Step ValueEnd::next_constrained(const Lookahead& ahead, const Lookahead& start,
                                          const Lookahead& line) {
  const auto next_tag = [](const Lookahead& at) {
    return Lookahead::first_of({at.then(kOpenParameter), at.then(kCloseFunction)});
  };
  const Lookahead own_line = line.then(kCloseParameter);
  const Lookahead same_line = ahead.then(kCloseParameter);
  const Lookahead end = Lookahead::first_of({own_line, next_tag(line), next_tag(same_line.then("\n"))});
  if (end.undecided()) return {Kind::wait};
  if (end.matched())
    return {Kind::end, own_line.matched() ? own_line.length() : same_line.matched() ? same_line.length() : 0};

  // To the grammar, a misspelt end tag is the last text of a value that lacks its end tag.
  const Lookahead misspelt = misspelt_end_tag(start);
  const Lookahead sequel = next_tag(misspelt.then("\n"));
  if (sequel.undecided()) return {Kind::wait};
  if (sequel.matched() && may_drop(ahead.text_before(misspelt))) return {Kind::end, misspelt.length()};
  const Lookahead parameter = valid_parameter_within_line(ahead);
  if (parameter.undecided()) return {Kind::wait};
  return parameter.matched() ? Step{Kind::end} : next_text(ahead);
}

// To the grammar it is more of this value, so both values must be checked here.
Lookahead ValueEnd::valid_parameter_within_line(const Lookahead& ahead) const {
  if (value_.has_start_tag || after_mention_mark()) return ahead.failed();
  const Lookahead tag = if_expected(parameter_tag(ahead)).then("\n");
  const Lookahead lines = tag.run_before('<');
  const Lookahead end = lines.then(kCloseParameter);
  if (!end.matched()) return end;
  if (!tag.text_before(lines).ends_with('\n')) return end.failed();
  const auto from = [&](const Lookahead& start) {
    const std::string_view text = start.text_before(lines);
    return text.substr(0, text.size() - 1);
  };
  const std::string json = as_json(from(tag), schemas_.types_of(call_.tool, tag.name()));
  return may_drop(from(ahead)) && schemas_.allows(call_.tool, {tag.name(), {}, json}) ? end : end.failed();
}

bool ValueEnd::after_mention_mark() const {
  return !call_.value.empty() && kBeforeMention.find(call_.value.back()) != std::string_view::npos;
}

bool ValueEnd::may_drop(std::string_view slip) const {
  const std::string json = as_json(call_.value, schemas_.types_of(call_.tool, call_.parameter));
  return schemas_.allows(call_.tool, {call_.parameter, call_.value + std::string(slip), json});
}

ValueEnd::Step ValueEnd::next_free(const Lookahead& ahead, const Lookahead& start, const Lookahead& line) {
  Lookahead end_tag = start.then(kCloseParameter);
  if (value_.example == Example::parameter) return next_in_example(ahead);
  if (end_tag.undecided()) return {Kind::wait};
  if (value_.example == Example::function && !end_tag.matched()) return next_in_example(ahead);

  if (line.matched() && !value_.has_start_tag)
    end_tag = Lookahead::first_of({end_tag.next(kCloseParameter), end_tag});
  const bool in_sentence = value_.on_own_line && !line.matched();
  const Lookahead misspelt = misspelt_end_tag(start);
  const Lookahead end = Lookahead::first_of(
      {sequel(end_tag, in_sentence), sequel_after_stray_text(in_sentence ? end_tag.failed() : end_tag),
       sequel(misspelt, /*in_sentence=*/true), sequel_without_end_tag(start, line),
       parameter_within_line(ahead)});
  const Lookahead example = line.then(kOpenFunction).name_until('>').then("\n");
  if (end.matched())
    return {Kind::end, end_tag.matched() ? end_tag.length() : misspelt.matched() ? misspelt.length() : 0};
  if (end.undecided() || example.undecided()) return {Kind::wait};
  const Step step = next_text(ahead);
  if (step.kind == Kind::text && example.matched()) value_.example = Example::function;
  return step;
}

ValueEnd::Step ValueEnd::next_text(const Lookahead& ahead) {
  const Lookahead start_tag = ahead.then("<").then(kStem);
  const Lookahead namesake = ahead.then("<").then(call_.parameter);
  if (start_tag.undecided() || namesake.undecided()) return {Kind::wait};
  value_.has_start_tag |= start_tag.matched();
  value_.has_namesake |= namesake.matched();
  return {Kind::text};
}

ValueEnd::Step ValueEnd::next_in_example(const Lookahead& ahead) {
  const bool in_parameter = value_.example == Example::parameter;
  const Lookahead function = ahead.then(kCloseFunction);
  const Lookahead closed = Lookahead::first_of({function.gap().marker(syntax_.close), function});
  const Lookahead parameter = in_parameter ? ahead.then(kCloseParameter) : parameter_tag(ahead);
  const Lookahead tag = Lookahead::first_of({closed, parameter});
  if (tag.undecided()) return {Kind::wait};
  if (!tag.matched()) return {Kind::text};
  value_.example = closed.matched() ? Example::none : in_parameter ? Example::function : Example::parameter;
  return {Kind::text, tag.length()};
}

// Seeds<parameter=days>, unless the tag reads as a mention: it stands in a sentence, what follows is no
// value of that parameter, or the call has another place for it.
Lookahead ValueEnd::parameter_within_line(const Lookahead& ahead) const {
  const Lookahead tag = if_expected(parameter_tag(ahead));
  if (!tag.matched() || value_.has_start_tag) return tag.failed();
  const Lookahead own_line = Lookahead::first_of({tag.then("\r\n"), tag.then("\n")});
  const Lookahead lead = tag.run_before('<');
  const Lookahead end_tag = tag.up_to(kCloseParameter, kOpenParameter).then(kCloseParameter);
  const Lookahead elsewhere =
      Lookahead::first_of({end_tag.next(kCloseParameter),
                           end_tag.next(kOpenParameter).then(tag.name()).then(">"), tag.next("</")});
  for (const Lookahead& part : {own_line, lead, end_tag, elsewhere}) {
    if (part.undecided()) return part;
  }
  const Types types = schemas_.types_of(call_.tool, tag.name());
  const bool fits =
      (types & kString) != 0 ? !after_mention_mark() : starts_value(tag.text_before(lead), types);
  if (!fits || elsewhere.matched()) return tag.failed();
  return end_tag.matched() ? sequel(end_tag, /*in_sentence=*/!own_line.matched()) : own_line;
}

// For <parameter=days>: </days>, </param>, </parameter=days>, </parameter, <parameter> and <parameter=days>.
Lookahead ValueEnd::misspelt_end_tag(const Lookahead& start) const {
  const Lookahead tag = start.end_tag();
  if (tag.matched() && tag.name() == call_.parameter) return value_.has_namesake ? tag.failed() : tag;
  if (value_.has_start_tag) return tag.failed();
  return Lookahead::first_of(
      {tag.name().starts_with(kStem) ? tag : tag.failed(), start.then("</parameter"),
       start.then("<parameter>"),
       call_.constrained ? start.failed() : start.then(kOpenParameter).then(call_.parameter).then(">")});
}

// The call goes on, and no later </parameter> comes in time to end the value.
Lookahead ValueEnd::sequel_after_stray_text(const Lookahead& end_tag) const {
  if (value_.has_start_tag) return end_tag.failed();
  const auto goes_on_at = [&](std::string_view tag) {
    const Lookahead line = end_tag.up_to(tag, kCloseParameter).then("\n");
    return sequel_without_end_tag(line, line);
  };
  return Lookahead::first_of({goes_on_at("\n<parameter="), goes_on_at("\n</function>")});
}

// Within a sentence it takes more to show that the tag is not just mentioned.
Lookahead ValueEnd::sequel(const Lookahead& end_tag, bool in_sentence) const {
  const Lookahead tags = after_other_end_tags(end_tag);
  const Lookahead closed = tags.gap().marker(syntax_.close);
  const Lookahead function = end_tag.next(kCloseFunction);
  const Lookahead parameter = parameter_tag(tags.gap());
  return Lookahead::first_of(
      {in_sentence ? if_expected(parameter) : parameter,
       in_sentence || value_.has_start_tag ? tags.failed() : loose_parameter(tags.gap()),
       in_sentence ? after_last_value(closed) : closed, next_call(tags), tags.end(),
       call_.wrapped || in_sentence ? after_last_value(function) : function});
}

Lookahead ValueEnd::sequel_without_end_tag(const Lookahead& start, const Lookahead& line) const {
  const Lookahead function = after_other_end_tags(start.then(kCloseFunction));
  const Lookahead own_line = line.matched() ? function : line;
  return Lookahead::first_of({if_expected(parameter_tag(line)),
                              after_last_value(function.gap().marker(syntax_.close)), own_line.end(),
                              next_call(own_line), after_last_value(start.marker(syntax_.close))});
}

Lookahead ValueEnd::loose_parameter(const Lookahead& start) const {
  const Lookahead tag =
      Lookahead::first_of({parameter_tag(start), start.then(kOpenParameter).name_until('\n'),
                           start.then("<parameter name=").name_until('>')});
  return if_expected(tag.unquoted());
}

// The tag is of a parameter that the tool has and the call lacks.
Lookahead ValueEnd::if_expected(const Lookahead& tag) const {
  const bool expected = schemas_.takes(call_.tool, tag.name()) && !call_.parameters.contains(tag.name());
  return expected ? tag : tag.failed();
}

// Past </function>, and whatever like it the model has added or put in its place.
Lookahead ValueEnd::after_other_end_tags(Lookahead start) const {
  for (int count = 0; count < kMaxEndTags; ++count) {
    const Lookahead tag = start.gap().end_tag();
    if (tag.undecided()) return tag;
    if (!tag.matched() || start.next(kCloseParameter).matched() ||
        start.gap().marker(syntax_.close).matched())
      break;
    start = tag;
  }
  return start;
}

Lookahead ValueEnd::next_call(const Lookahead& start) const {
  const Lookahead wrapper = start.gap().marker(syntax_.open);
  return Lookahead::first_of({wrapper.next(kOpenFunction), wrapper.next("{"), start.next(kOpenFunction)});
}

// No </parameter> comes before the next call or the reply's end, so the value cannot go on.
Lookahead ValueEnd::after_last_value(const Lookahead& start) const {
  return Lookahead::first_of({next_call(start), start.up_to("\n<function=", kCloseParameter)});
}

}  // namespace strata::tools
