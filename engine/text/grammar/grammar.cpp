#include "engine/text/grammar/grammar.h"

#include <optional>

#include "engine/base/strings.h"
#include "engine/text/chat/marks.h"
#include "engine/text/grammar/compiler.h"
#include "engine/text/grammar/marked_calls.h"
#include "engine/text/grammar/pattern.h"
#include "engine/text/grammar/regex.h"
#include "engine/text/grammar/text_rules.h"
#include "engine/text/tools/tags.h"

namespace strata::grammar {
namespace {

constexpr std::string_view kAnyObject = R"({"type": "object"})";
constexpr std::string_view kNoArguments = R"({"properties": {}})";

Network compile_text(std::string_view schema, Syntax syntax, Strictness strictness, Budget& budget) {
  return compile(json::Document(schema, "its schema").root(), syntax, strictness, budget);
}

// Chat templates put two line breaks between the reasoning and the answer.
std::shared_ptr<const Network> answer_of(Builder& out, NodeId body) {
  const NodeId start = out.either(body, out.literal("\n", out.either(body, out.literal("\n", body))));
  return std::make_shared<Network>(out.finish(start));
}

std::shared_ptr<const Network> answer_of(const Network& value) {
  Budget budget;
  Builder out(budget);
  return answer_of(out, out.call(out.append(value), kAccept));
}

std::shared_ptr<const Network> plain_answer(const Automaton& texts, bool after_reasoning, Budget& budget) {
  if (texts.states.empty()) throw Error("no text satisfies it");
  Builder out(budget);
  const NodeId body = out.call(TextRules(out).text(texts, kUnlimited, Spelling::raw), kAccept);
  return after_reasoning ? answer_of(out, body) : std::make_shared<Network>(out.finish(body));
}

// Nothing if a lenient tool's schema is beyond the limits or allows no arguments at all.
std::optional<Network> compile_arguments(const tools::Tool& tool, Syntax syntax, Budget& pool) {
  try {
    Budget budget = pool.part();
    budget.spend(1);
    return compile_text(tool.parameters.empty() ? kNoArguments : tool.parameters, syntax,
                        tool.strict ? Strictness::strict : Strictness::lenient, budget);
  } catch (const Error& error) {
    if (tool.strict) throw Error("the tool {} is strict, but {}", printable(tool.name), error.what());
    return std::nullopt;
  }
}

Syntax syntax_of(text::CallForm form) {
  if (form == text::CallForm::xml) return Syntax::parameters;
  return form == text::CallForm::gemma ? Syntax::gemma : Syntax::json_object;
}

// Any bytes, and the end anywhere.
NodeId anything(Builder& out) {
  const NodeId loop = out.declare();
  return out.define(loop, out.room(kUnlimited, out.either(kAccept, out.bytes(0, 255, loop))));
}

NodeId anything_not_starting_with(Builder& out, std::string_view text, NodeId rest) {
  NodeId entry = kDead;
  for (auto byte = text.rbegin(); byte != text.rend(); ++byte) {
    const NodeId others = out.either(out.bytes(0, *byte - 1, rest), out.bytes(*byte + 1, 255, rest));
    entry = out.either(out.either(kAccept, others), out.bytes(*byte, *byte, entry));
    if (!is_plain(*byte)) entry = out.room(kUnlimited, entry);
  }
  return entry;
}

Network strict_marked_calls(std::span<const tools::Tool> tools, text::CallForm form) {
  Budget frame_budget;
  Budget own_budget = Budget::pool();
  Builder out(frame_budget);
  NodeId rest = anything(out);
  if (form == text::CallForm::bare_json)
    rest = out.call(TextRules(out).white_space(), out.literal("}", rest));
  NodeId start = kDead;
  for (const tools::Tool& tool : tools) {
    if (!tool.strict) continue;
    const NodeId arguments = out.append(compile_arguments(tool, syntax_of(form), own_budget).value());
    start = out.either(start, out.literal(text::strict_heading(tool.name), out.call(arguments, rest)));
  }
  return out.finish(start);
}

// Puts the marks of a syntax with channels around `inner`.
std::shared_ptr<const Network> framed(std::shared_ptr<const Network> inner, const text::CallSyntax& calls,
                                      NodeId (*frame)(Builder&, text::CallForm, NodeId)) {
  if (!calls.has_channels()) return inner;
  Budget budget;
  Builder out(budget);
  return std::make_shared<Network>(out.finish(frame(out, calls.form, out.append(*inner))));
}

}  // namespace

Grammar Grammar::json_object() { return json_schema(json::Document(kAnyObject).root()); }

Grammar Grammar::json_schema(const json::Value& schema) {
  Budget budget;
  return Grammar(answer_of(compile(schema, Syntax::json, Strictness::strict, budget)));
}

Grammar Grammar::choice(std::span<const std::string_view> choices, bool after_reasoning) {
  Budget budget;
  return Grammar(plain_answer(one_of(choices, budget), after_reasoning, budget));
}

Grammar Grammar::regex(std::string_view pattern, bool after_reasoning) {
  Budget budget;
  budget.spend(4 * pattern.size());
  parse_regex(pattern);  // A stray bracket must not pair with those around it.
  return Grammar(
      plain_answer(texts_matching(fmt::format("^(?:{})$", pattern), budget), after_reasoning, budget));
}

Grammar Grammar::tool_calls(std::span<const tools::Tool> tools, const text::CallSyntax& calls,
                            CallCount count) {
  if (tools.empty()) throw Error("a tool call is required, but there are no tools");
  const bool is_xml = calls.form == text::CallForm::xml;
  const Syntax syntax = syntax_of(calls.form);
  // Apart, so that no lenient tool gets the request refused.
  Budget frame_budget;
  Budget strict_budget = Budget::pool();
  Budget lenient_budget = Budget::pool();
  Builder out(frame_budget);
  const NodeId any_arguments = out.append(compile_text(kAnyObject, syntax, Strictness::strict, frame_budget));

  std::vector<Callee> callees;
  for (const tools::Tool& tool : tools) {
    const auto own = compile_arguments(tool, syntax, tool.strict ? strict_budget : lenient_budget);
    callees.push_back({tool.name, own ? out.append(*own) : any_arguments});
  }
  if (calls.has_marks()) {
    const NodeId start = marked_calls(out, calls.form, callees, count == CallCount::one_or_more);
    return Grammar(std::make_shared<Network>(out.finish(start)));
  }

  const NodeId after_call = out.declare();
  const NodeId close = out.literal(is_xml ? tools::kCloseFunction : "}", after_call);
  NodeId named = kDead;
  for (const auto& [name, arguments] : callees) {
    const std::string head =
        is_xml ? fmt::format("{}>\n", name) : json::Writer().value(name).take() + ", \"arguments\": ";
    named = out.either(named, out.literal(head, out.call(arguments, close)));
  }
  const NodeId call = out.literal(is_xml ? tools::kOpenFunction : "{\"name\": ", named);
  const text::CallFrame frame = calls.frame();
  const NodeId more = count == CallCount::one ? kDead : out.literal(frame.between, call);
  out.define(after_call, out.either(out.literal(frame.after, kAccept), more));
  const NodeId opened = out.literal(std::string_view(frame.before).substr(calls.open.size()), call);
  const NodeId otherwise = calls.other_open.empty() ? kDead : out.literal(calls.other_open, opened);
  return Grammar(answer_of(out, out.either(out.literal(calls.open, opened), otherwise)));
}

// The parser reads both forms, whatever the syntax, but only the model's own can get a tool refused.
Grammar Grammar::strict_calls(std::span<const tools::Tool> tools, const text::CallSyntax& calls) {
  if (calls.has_marks()) return Grammar(std::make_shared<Network>(strict_marked_calls(tools, calls.form)));
  Budget frame_budget;
  Budget own_budget = Budget::pool();
  Budget foreign_budget = Budget::pool();
  Builder out(frame_budget);
  const auto arguments = [&](const tools::Tool& tool, Syntax syntax) {
    const bool is_own = (syntax == Syntax::parameters) == (calls.form == text::CallForm::xml);
    try {
      return out.append(compile_arguments(tool, syntax, is_own ? own_budget : foreign_budget).value());
    } catch (const Error&) {
      if (is_own) throw;
      return kDead;
    }
  };
  TextRules texts(out);
  const NodeId space = texts.white_space();
  const auto spaced = [&](std::string_view text, NodeId next) {
    return out.literal(text, out.call(space, next));
  };
  const NodeId rest = anything(out);
  const NodeId close =
      out.literal(tools::kCloseFunction, anything_not_starting_with(out, tools::kMoreParameters, rest));

  NodeId in_tag = kDead;
  NodeId in_quotes = kDead;
  std::vector<std::string_view> names;
  for (const tools::Tool& tool : tools) {
    if (!tool.strict) continue;
    names.push_back(tool.name);
    in_tag = out.either(in_tag,
                        out.literal(tool.name + ">\n", out.call(arguments(tool, Syntax::parameters), close)));
    const NodeId object = spaced("\"arguments\":", out.call(arguments(tool, Syntax::json_object), rest));
    in_quotes = out.either(in_quotes, spaced(tool.name + "\",", object));
  }
  // In JSON the name must come first, and any other name sets the model free again.
  const NodeId other_name =
      texts.text(inverse(one_of(names, frame_budget), frame_budget), kUnlimited, Spelling::escaped);
  in_quotes = out.either(in_quotes, out.call(other_name, out.literal("\"", rest)));
  const NodeId json = spaced("{", spaced("\"name\":", out.literal("\"", in_quotes)));
  return Grammar(
      std::make_shared<Network>(out.finish(out.either(out.literal(tools::kOpenFunction, in_tag), json))));
}

Grammar Grammar::either(const Grammar& first, const Grammar& second) {
  Budget budget;
  Builder out(budget);
  const NodeId start = out.append(*first.network_);
  return Grammar(std::make_shared<Network>(out.finish(out.either(start, out.append(*second.network_)))));
}

Grammar Grammar::in_answer_channel(const Grammar& format, const text::CallSyntax& calls) {
  return Grammar(framed(format.network_, calls, answer_channel));
}

Grammar Grammar::after_optional_thought(const Grammar& sequel, const text::CallSyntax& calls) {
  return Grammar(framed(sequel.network_, calls, optional_thought));
}

}  // namespace strata::grammar
