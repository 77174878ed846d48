#include "engine/base/strings.h"
#include "engine/text/grammar/argument_check.h"
#include "engine/text/tools/call_parser.h"
#include "tests/unit/grammar/language.h"

namespace strata::grammar {
namespace {

using namespace text;

std::vector<tools::Tool> some_tools() {
  return {{"write",
           R"({"properties": {"text": {"type": "string"}, "lines": {"type": "integer", "not": {"const": 3}},
                        "mode": {"enum": ["a", "b"]}}, "required": ["text"]})"},
          {"now", ""}};
}

TEST(ToolGrammar, RequiresXmlCalls) {
  const std::string now = "<tool_call>\n<function=now>\n</function>\n</tool_call>";
  const auto write = [](const std::string& text, const std::string& name, const std::string& value) {
    return fmt::format(
        "<tool_call>\n<function=write>\n<parameter=text>\n{}\n</parameter>\n<parameter={}>\n{}\n"
        "</parameter>\n</function>\n</tool_call>",
        text, name, value);
  };
  const auto tools = some_tools();
  expect_language(
      Grammar::tool_calls(tools, {CallForm::xml}, CallCount::one_or_more),
      {now, now + "\n" + write("<a>\"\n", "lines", "3"), write("", "mode", "b"),
       write("<parameter>a</parameter>\n</a>", "lines", "1")},
      {"", "Hello", write("a", "lines", "x"), write("a", "mode", "c"), write("</parameter>", "lines", "1"),
       "<tool_call>\n<function=write>\n</function>\n</tool_call>"});
  expect_language(Grammar::tool_calls(std::span(tools).last(1), {CallForm::xml}, CallCount::one), {now},
                  {now + "\n" + now, write("a", "lines", "1")});
}

// The arguments that the parser reads from a call that the grammar allows, or "barred".
std::string arguments_of(const std::string& schema, const std::string& parameters) {
  const std::vector<tools::Tool> offered = {{"f", schema, true}};
  const std::string call = "<tool_call>\n<function=f>\n" + parameters + "</function>\n</tool_call>";
  if (!matches(Grammar::tool_calls(offered, {}, CallCount::one), call)) return "barred";
  tools::CallParser parser(std::make_shared<tools::ToolSchemas>(offered, stays_valid));
  tools::Segments events;
  for (const char byte : call) parser.feed(tools::Part::answer, {&byte, 1}, events);
  parser.finish(tools::Ending::natural, events);
  EXPECT_EQ(events.size(), 3) << call;
  return std::get<tools::Arguments>(events.at(1)).json;
}

TEST(ToolGrammar, KeepsSlipsInTheTagsOutOfValues) {
  const std::string note =
      R"({"properties": {"title": {"type": "string"}, "days": {"type": "integer"}}, "required": ["title", "days"]})";
  for (const std::string end :
       {"\n</parameter>\n", "</parameter>\n", "\n", "\n</function>\n", "</parameter>\n</function>\n"}) {
    const std::string title = "<parameter=title>\nSeeds" + end;
    const std::string days = "<parameter=days>\n3" + end;
    EXPECT_EQ(arguments_of(note, title + days), R"({"title":"Seeds","days":3})") << end;
    EXPECT_EQ(arguments_of(note, days + title), R"({"days":3,"title":"Seeds"})") << end;
    EXPECT_EQ(arguments_of(note, title), "barred") << end;
    EXPECT_EQ(arguments_of(note, fmt::format("{0}{1}{0}", title, days)), "barred") << end;
  }
}

TEST(ToolGrammar, KeepsAMisspeltEndTagOutOfAValue) {
  for (const char* title : {"", R"(, "minLength": 1)", R"(, "pattern": "^S")"}) {
    const std::string note = fmt::format(
        R"({{"properties": {{"title": {{"type": "string"{}}}, "days": {{"type": "integer"}}}}}})", title);
    for (const char* tag :
         {"\n</title>", "</title>", "\n</param>", "\n</parameter=title>", "\n</parameter", "\n<parameter>"}) {
      const std::string start = fmt::format("<parameter=title>\nSeeds{}\n", tag);
      EXPECT_EQ(arguments_of(note, start), R"({"title":"Seeds"})") << title << tag;
      EXPECT_EQ(arguments_of(note, start + "<parameter=days>\n3\n</parameter>\n"),
                R"({"title":"Seeds","days":3})");
    }
  }
}

TEST(ToolGrammar, ReadsAParameterWithinALineIfBothValuesAreValid) {
  const auto read = [](const char* title, const char* days) {
    return arguments_of(
        R"({"properties": {"title": {"type": "string", "minLength": 2}, "days": {"type": "integer", "maximum": 7}}})",
        fmt::format("<parameter=title>\n{}<parameter=days>\n{}\n</parameter>\n", title, days));
  };
  EXPECT_EQ(read("Seeds", "3"), R"({"title":"Seeds","days":3})");
  EXPECT_EQ(read("Seeds", "8"), R"({"title":"Seeds<parameter=days>\n8"})");
  EXPECT_EQ(read("S", "3"), R"({"title":"S<parameter=days>\n3"})");
  EXPECT_EQ(read("See ", "3"), R"({"title":"See <parameter=days>\n3"})");
}

TEST(ToolGrammar, DropsNoTagThatAValueOwnsOrNeeds) {
  const std::string cases[][3] = {
      {R"({"type": "string"})", "x\n</a>\n</parameter>", R"("x\n</a>")"},
      {R"({"type": "string"})", "<a>x</a>", R"("<a>x</a>")"},
      {R"({"type": "string", "pattern": ">$"})", "x</a>", R"("x</a>")"},
      {R"({"type": "string", "minLength": 3})", "x</a>", R"("x</a>")"},
      {R"({"enum": ["x</a>"]})", "x</a>", R"("x</a>")"},
      {R"({"type": ["string", "integer"], "minimum": 10})", "5</a>", R"("5</a>")"},
      {R"({"type": ["string", "null"]})", "null\n</a>", "null"}};
  for (const auto& [schema, text, value] : cases) {
    EXPECT_EQ(arguments_of(fmt::format(R"({{"properties": {{"a": {}}}}})", schema),
                           fmt::format("<parameter=a>\n{}\n", text)),
              fmt::format(R"({{"a":{}}})", value))
        << schema;
  }
}

TEST(ToolGrammar, WritesNoStringThatWouldBeReadAsAnInvalidValue) {
  const std::string cases[][3] = {
      {R"({"type": ["string", "integer"], "minimum": 10})", "5", "barred"},
      {R"({"type": ["string", "integer"], "minimum": 10})", "15", R"({"a":15})"},
      {R"({"type": ["string", "integer"], "minimum": 10})", "5 m", R"({"a":"5 m"})"},
      {R"({"type": ["string", "array"], "items": {"type": "string"}})", "[1]", "barred"},
      {R"({"type": ["string", "array"], "items": {"type": "string"}})", "[urgent] x",
       R"({"a":"[urgent] x"})"},
      {R"({"type": ["integer", "null"]})", "None", R"({"a":null})"},
      {R"({"type": "boolean"})", "True", R"({"a":true})"},
      {R"({"type": "string", "minLength": 1})", "</div>", R"({"a":"</div>"})"},
      {R"({"type": "string", "minLength": 5})", "abc", "barred"}};
  for (const auto& [schema, text, arguments] : cases) {
    EXPECT_EQ(arguments_of(fmt::format(R"({{"properties": {{"a": {}}}}})", schema),
                           fmt::format("<parameter=a>\n{}\n</parameter>\n", text)),
              arguments)
        << schema;
  }
}

TEST(ToolGrammar, DropsOnlyThePatternsThatAreBeyondTheLimits) {
  std::vector<tools::Tool> tools;
  for (const char* name : {"a", "b", "c", "d", "e", "f"}) {
    tools.push_back({name, R"({"required": ["words"], "properties": {
        "words": {"type": "string", "pattern": "^(\\S+\\s*){1,200}$"}, "code": {"type": "string", "pattern": "^\\d\\d$"}}})"});
  }
  tools.push_back({"note", R"({"properties": {"days": {"type": "integer"}}})"});
  const auto call = [](const char* name, const char* arguments) {
    return fmt::format("<tool_call>\n{{\"name\": \"{}\", \"arguments\": {}}}\n</tool_call>", name, arguments);
  };
  expect_language(Grammar::tool_calls(tools, {CallForm::json}, CallCount::one),
                  {call("note", R"({"days": 3})"), call("a", R"({"words": "", "code": "12"})")},
                  {call("note", R"({"days": "x"})"), call("a", R"({"words": 1})"), call("a", "{}"),
                   call("f", R"({"words": "a", "code": "x"})")});
}

TEST(ToolGrammar, AllowsACallOrAnAnswer) {
  const Grammar calls = Grammar::tool_calls(some_tools(), {CallForm::json}, CallCount::one);
  expect_language(Grammar::either(calls, compiled(R"({"type": "integer"})")),
                  {"7", "<tool_call>\n{\"name\": \"write\", \"arguments\": {\"text\": \"a\"}}\n</tool_call>"},
                  {"{}", "<tool_call>\n{\"name\": \"write\", \"arguments\": {}}\n</tool_call>"});
}

TEST(ToolGrammar, RefusesOnlyStrictTools) {
  for (const char* schema :
       {R"({"not": {}})", R"({"$ref": "#"})", R"({"type": "string"})", R"({"required": 7})",
        R"({"patternProperties": {"a": true}, "additionalProperties": false})"}) {
    std::vector<tools::Tool> tools = {{"f", schema}};
    const auto grammar = [&] { return Grammar::tool_calls(tools, {CallForm::json}, CallCount::one); };
    EXPECT_TRUE(matches(grammar(), "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call>"))
        << schema;
    tools[0].strict = true;
    EXPECT_THAT(error_of(grammar), says("the tool f is strict"));
    EXPECT_THAT(error_of([&] { return Grammar::strict_calls(tools, {}); }), says("the tool f is strict"));
  }
}

TEST(ToolGrammar, WritesNoParameterWhoseNameWouldNotBeReadBack) {
  const auto call_with = [](std::string_view name) {
    return fmt::format(
        "<tool_call>\n<function=f>\n<parameter={}>\n1\n</parameter>\n</function>\n</tool_call>", name);
  };
  for (const char* name : {"", "a>b", "a<b", " a"}) {
    std::vector<tools::Tool> tools = {
        {"f", fmt::format(R"({{"properties": {{"{}": true, "a b": true}}}})", name)}};
    const auto grammar = [&] { return Grammar::tool_calls(tools, {CallForm::xml}, CallCount::one); };
    expect_language(grammar(), {call_with("a b")}, {call_with(name)});
    tools[0].parameters = fmt::format(R"({{"required": ["{}"]}})", name);
    expect_language(grammar(), {call_with("other")}, {call_with(name)});
    tools[0].strict = true;
    EXPECT_THAT(error_of(grammar), says("cannot be written in a <parameter> tag"));
  }
}

TEST(ToolGrammar, LeadsRandomWalksToCallsThatTheParserReads) {
  const auto offered = some_tools();
  const auto schemas = std::make_shared<tools::ToolSchemas>(offered);
  test::Random random(2);
  for (const CallForm form : {CallForm::xml, CallForm::json}) {
    const Grammar grammar = Grammar::tool_calls(std::span(offered).first(1), {form}, CallCount::one);
    for (int round = 0; round < 50; ++round) {
      const std::string text = random_walk(grammar, random);
      SCOPED_TRACE(text);
      ASSERT_EQ(valid_utf8(text), text);
      tools::CallParser parser(schemas, {form}, tools::Constrained::all_tools);
      tools::Segments events;
      parser.feed(tools::Part::answer, text, events);
      parser.finish(tools::Ending::natural, events);
      ASSERT_EQ(events.size(), 3);
      EXPECT_TRUE(json::Document(std::get<tools::Arguments>(events[1]).json).root()["text"].is_text());
      EXPECT_TRUE(std::get<tools::CallEnded>(events[2]).complete);
    }
  }
}

}  // namespace
}  // namespace strata::grammar
