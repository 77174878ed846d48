#include "engine/text/tools/call_parser.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "engine/base/strings.h"
#include "engine/text/tools/json_stream.h"
#include "engine/text/tools/lookahead.h"
#include "tests/support/random.h"

namespace strata::tools {
namespace {

using namespace text;

std::shared_ptr<const ToolSchemas> schemas() {
  const Tool tools[] = {
      {"now", ""},
      {"note", R"({"properties": {"title": {"type": "string"}, "days": {"type": "integer"}}})"},
      {"f", R"({
    "properties": {
      "text": {"type": "string"}, "count": {"type": "integer"}, "on": {"type": "boolean"},
      "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "either": {"type": ["string", "integer"]},
      "size": {"oneOf": [{"$ref": "#/$defs/a~1b"}, {"type": "null"}]}, "mode": {"enum": ["1", "2"]},
      "list": {"type": "array"}, "map": {"type": "object"},
      "loop": {"$ref": "#/properties/loop"}, "odd": {"type": 7, "anyOf": "x"}},
    "$defs": {"a/b": {"allOf": [{"type": "number"}]}}})"}};
  return std::make_shared<ToolSchemas>(tools);
}

// Reasoning in (), calls in [], and a cut call ends with "...".
std::string describe(const Segments& events) {
  std::string out;
  for (const Segment& event : events) {
    if (const auto* text = std::get_if<Text>(&event)) {
      out += text->part == Part::reasoning ? "(" + text->text + ")" : text->text;
    } else if (const auto* call = std::get_if<CallStarted>(&event)) {
      out += "[" + call->name + " ";
    } else if (const auto* arguments = std::get_if<Arguments>(&event)) {
      out += arguments->json;
    } else {
      out += std::get<CallEnded>(event).complete ? "]" : "...]";
    }
  }
  return out;
}

// Feeds pieces of the sizes that `next_size` gives, and checks that each event is whole characters.
template <class Sizes>
Segments parse_in_pieces(std::string_view reasoning, std::string_view answer, Ending ending, Sizes next_size,
                         const CallSyntax& syntax = {}) {
  static const auto tools = schemas();
  CallParser parser(tools, syntax);
  Segments events;
  for (auto [part, text] : {std::pair(Part::reasoning, reasoning), std::pair(Part::answer, answer)}) {
    while (!text.empty()) {
      const std::string_view piece = text.substr(0, next_size());
      text.remove_prefix(piece.size());
      parser.feed(part, piece, events);
      if (events.empty() || reasoning.size() + answer.size() > 10'000) continue;
      const std::string latest = describe({events.back()});
      EXPECT_EQ(valid_utf8(latest), latest);
    }
  }
  parser.finish(ending, events);
  return events;
}

std::string parse(std::string_view answer, Ending ending = Ending::natural, std::string_view reasoning = "") {
  std::string whole = describe(parse_in_pieces(reasoning, answer, ending, [] { return std::string::npos; }));
  EXPECT_EQ(describe(parse_in_pieces(reasoning, answer, ending, [] { return 1; })), whole);
  return whole;
}

std::string call(const std::string& parameter, const std::string& value) {
  return "<tool_call>\n<function=f>\n<parameter=" + parameter + ">\n" + value +
         "\n</parameter>\n</function>\n</tool_call>";
}

TEST(CallParser, FindsParallelCallsAfterAndBetweenText) {
  EXPECT_EQ(parse("Sure.\n\n" + call("count", "1") + "\n" + call("text", "é") + "\nAnd\n" +
                  "<tool_call>\n<function=now>\n</function>\n</tool_call>\n"),
            "Sure.[f {\"count\":1}][f {\"text\":\"é\"}]\nAnd[now {}]");
}

TEST(CallParser, ReadsAListOfCallsAfterTheSyntaxsMarker) {
  const auto parse_list = [](const std::string& text, const char* close = "",
                             Ending ending = Ending::natural) {
    const CallSyntax list{CallForm::json_list, "<c>", close};
    std::string whole = describe(parse_in_pieces(
        "", text, ending, [] { return std::string::npos; }, list));
    EXPECT_EQ(describe(parse_in_pieces(
                  "", text, ending, [] { return 1; }, list)),
              whole);
    return whole;
  };
  const std::string one = R"({"name": "f", "arguments": {"text": "]"}})";
  const std::string shown = R"([f {"text": "]"}])";
  EXPECT_EQ(parse_list("So. <c>[" + one + ", " + one + "]\n"), "So." + shown + shown);
  EXPECT_EQ(parse_list("<c> [\n  {\"arguments\": {}, \"name\": \"now\"},\n  " + one + "\n] Done."),
            "[now {}]" + shown + " Done.");
  EXPECT_EQ(parse_list("<c>[" + one + "]</c>", "</c>"), shown);
  EXPECT_EQ(parse_list("<c>" + one), shown);
  EXPECT_EQ(parse_list("<c>[" + one + R"(, {"na)", "", Ending::cut).substr(0, shown.size()), shown);
  EXPECT_EQ(parse_list(R"(<c>[{"name": "f", "arguments": {"te)", "", Ending::cut), R"([f {"te...])");
  EXPECT_EQ(parse_list(R"(<c>[1] <c>[{"a": 1}])"), R"(<c>[1] <c>[{"a": 1}])");
}

TEST(CallParser, KeepsKeyOrder) {
  EXPECT_EQ(parse(call("text", "b\n</parameter>\n<parameter=count>\n2")), R"([f {"text":"b","count":2}])");
}

TEST(CallParser, TypesValuesByTheSchema) {
  const std::string cases[][3] = {{"text", "007", R"("007")"},
                                  {"text", "True", R"("True")"},
                                  {"text", "", R"("")"},
                                  {"text", "[1]", R"("[1]")"},
                                  {"count", "007", "7"},
                                  {"count", " -3 ", "-3"},
                                  {"count", "many", R"("many")"},
                                  {"on", "True", "true"},
                                  {"on", "FALSE", "false"},
                                  {"maybe", "None", "null"},
                                  {"maybe", "none", R"("none")"},
                                  {"maybe", "12", R"("12")"},
                                  {"either", "007", R"("007")"},
                                  {"either", "7", "7"},
                                  {"either", "1.10", R"("1.10")"},
                                  {"size", "1.5e3", "1.5e3"},
                                  {"size", "null", "null"},
                                  {"mode", "1", R"("1")"},
                                  {"list", R"([1, {"a": "b"}])", R"([1, {"a": "b"}])"},
                                  {"list", "[1,", R"("[1,")"},
                                  {"loop", "1", "1"},
                                  {"odd", "{}", "{}"},
                                  {"unknown", "a b", R"("a b")"}};
  for (const auto& [name, text, json] : cases) {
    EXPECT_EQ(parse(call(name, text)),
              std::string("[f {\"").append(name).append("\":").append(json).append("}]"));
  }
}

TEST(CallParser, TakesOneNewlineAtEachEndAsFraming) {
  EXPECT_EQ(parse(call("text", "\t  total += 3;\n")), R"([f {"text":"\t  total += 3;\n"}])");
  EXPECT_EQ(parse(call("text", "\n")), R"([f {"text":"\n"}])");
  EXPECT_EQ(parse("<tool_call><function=f><parameter=text> a </parameter></function></tool_call>"),
            R"([f {"text":" a "}])");
}

TEST(CallParser, LetsAValueHoldTags) {
  for (const std::string value : {"a</parameter>b", "<tool_call><function=f><parameter=x>",
                                  "</function></tool_call> x", "</parameter></function> x", "</param"}) {
    EXPECT_EQ(parse(call("text", value)), R"([f {"text":")" + value + R"("}])");
  }
}

TEST(CallParser, StreamsLongStrings) {
  for (const std::string name : {"text", "maybe", "unknown"}) {
    CallParser parser(schemas());
    Segments events;
    const std::string value(100, 'x');
    parser.feed(Part::answer, "<tool_call>\n<function=f>\n<parameter=" + name + ">\n", events);
    parser.feed(Part::answer, value, events);
    EXPECT_TRUE(describe(events).ends_with(":\"" + value)) << name;
  }
}

TEST(CallParser, ReadsTheJsonForm) {
  const auto wrapped = [](const std::string& body) {
    return parse("<tool_call>\n" + body + "\n</tool_call>");
  };
  EXPECT_EQ(wrapped(R"({"name": "f", "arguments": {"b": "</tool_call>", "a": [1e2, -0.5]}})"),
            R"([f {"b": "</tool_call>", "a": [1e2, -0.5]}])");
  EXPECT_EQ(wrapped(R"({"arguments": {"b": 1, "a": 2}, "name": "f"})"), R"([f {"b":1,"a":2}])");
  EXPECT_EQ(wrapped(R"({"name": "f", "arguments": "{\"a\": 1}"})"), R"([f {"a":1}])");
  EXPECT_EQ(wrapped(R"({"name": "now"})"), "[now {}]");
  EXPECT_EQ(wrapped("{\"name\": \"f\", \"arguments\": {\"a\": \"\\d\n\"}"), R"([f {"a": "\\d\n"}])");
}

TEST(CallParser, SuppliesTagsThatTheModelLeftOut) {
  for (const char* text : {"<function=f>\n<parameter=count>\n1\n</parameter>\n</function>\n</tool_call>",
                           "<tool_call>\n<function=f>\n<parameter=count>\n1\n</parameter>",
                           "<tool_call>\n<function=f>\n<parameter=count>\n1\n</parameter>\n</tool_call>",
                           "<tool_call>\n<function=f>\n<parameter=count>\n1\n</function>\n</tool_call>"}) {
    EXPECT_EQ(parse(text), R"([f {"count":1}])");
  }
}

constexpr std::string_view kNote = "<tool_call>\n<function=note>\n<parameter=title>\nSeeds\n";

std::string parse_note(std::string_view rest) { return parse(std::string(kNote).append(rest)); }

TEST(CallParser, KeepsSurplusEndTagsOutOfTheLastValue) {
  for (const char* end :
       {"</parameter>\n</function>\n</function>\n</tool_call>",
        "</parameter>\n</function>\n</function_invocation>\n</tool_call>",
        "</parameter>\n</parameter>\n</function>\n</tool_call>", "</parameter>\n</note>\n</tool_call>",
        "</parameter>\n</function>\n</function>", "</parameter>\n</function>\n</tool_call>\n</tool_call>",
        "</function>\n</function>\n</tool_call>"}) {
    EXPECT_EQ(parse_note(end), R"([note {"title":"Seeds"}])") << end;
  }
}

TEST(CallParser, KeepsTagsThatAValueMentions) {
  for (const std::string value :
       {"End with </parameter></function></function_invocation></tool_call> and stop.",
        "Write </function> and then </tool_call>.", "Use <parameter=count> for the count.",
        "<config>\n  <parameter name='a'>1</parameter>\n</config>", "<function>\nf\n</function>\nmore"}) {
    EXPECT_EQ(parse(call("text", value)), "[f {\"text\":" + json::Writer().value(value).take() + "}]");
  }
}

TEST(CallParser, LetsAValueHoldAWholeCall) {
  const std::string value = "Like this:\n" + call("count", "1") + "\nSee?";
  EXPECT_EQ(parse(call("text", value)), "[f {\"text\":" + json::Writer().value(value).take() + "}]");
}

TEST(CallParser, EndsAValueThatLacksItsEndTag) {
  EXPECT_EQ(parse_note("<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>"),
            R"([note {"title":"Seeds","days":3}])");
  EXPECT_EQ(parse_note("<parameter=days>\n3\n</function>\n</tool_call>"),
            R"([note {"title":"Seeds","days":3}])");
  for (const std::string end : {"</function>\n</tool_call>\n", "</tool_call>\n", "</function>\n"})
    EXPECT_EQ(parse_note(end + call("count", "1")), R"([note {"title":"Seeds"}][f {"count":1}])") << end;
  EXPECT_EQ(parse_note("</function>\n</tool_call>\nDone."), "[note {\"title\":\"Seeds\"}]\nDone.");
  EXPECT_EQ(parse_note("</function>"), R"([note {"title":"Seeds"}])");
}

constexpr std::string_view kDays = "<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>";
constexpr std::string_view kWholeNote = R"([note {"title":"Seeds","days":3}])";

TEST(CallParser, EndsAValueAtAMisspeltEndTag) {
  for (const char* tag :
       {"</title>", "</param>", "</parameters>", "</parameter=title>", "</parameter", "<parameter>"}) {
    EXPECT_EQ(parse_note(fmt::format("{}\n{}", tag, kDays)), kWholeNote) << tag;
    EXPECT_EQ(parse_note(fmt::format("{}\n</function>\n</tool_call>", tag)), R"([note {"title":"Seeds"}])")
        << tag;
    EXPECT_EQ(parse_note(fmt::format("{}\n</parameter>\n{}", tag, kDays)),
              fmt::format(R"([note {{"title":"Seeds\n{}","days":3}}])", tag));
  }
  EXPECT_EQ(parse_note(fmt::format("<title>a</title>\n{}", kDays)),
            R"([note {"title":"Seeds\n<title>a</title>","days":3}])");
}

TEST(CallParser, TakesAParametersOwnStartTagAgainForMarkup) {
  EXPECT_EQ(parse_note(fmt::format("<parameter=title>\n{}", kDays)), kWholeNote);
  EXPECT_EQ(parse(call("text", "<parameter=text>\na")), R"([f {"text":"a"}])");
}

TEST(CallParser, EndsAValueAtTheNextParameterOnItsLine) {
  for (const char* rest : {"\nSeeds<parameter=days>\n3\n</parameter>\n",
                           "\nSeeds<parameter=days>3</parameter>\n", "Seeds<parameter=days>3</parameter>"}) {
    EXPECT_EQ(
        parse(fmt::format("<tool_call><function=note><parameter=title>{}</function></tool_call>", rest)),
        kWholeNote)
        << rest;
  }
  const std::string long_text(2 * kMaxReachBytes, 'a');
  EXPECT_EQ(parse(call("count", "3<parameter=text>\n" + long_text)),
            fmt::format(R"([f {{"count":3,"text":"{}"}}])", long_text));
  EXPECT_EQ(
      parse("<tool_call><function=f><parameter=text>\na<parameter=count>\n3\n</function>\n</tool_call>"),
      R"([f {"text":"a","count":3}])");
}

TEST(CallParser, KeepsAParametersTagThatALineOnlyMentions) {
  for (const std::string value :
       {"See <parameter=count>", "See <parameter=count>\nfor more.", "See `<parameter=maybe>` too.",
        "See <parameter=maybe> too.", "See <parameter=maybe>\ntoo.", "So: <parameter=count>3</parameter>",
        "So: <parameter=count>\n3\n</parameter> it is.", "a<parameter=other>\nb", "a<parameter=text>\nb"}) {
    EXPECT_EQ(parse(call("text", value)), "[f {\"text\":" + json::Writer().value(value).take() + "}]");
  }
  EXPECT_EQ(parse(call("text", "a<parameter=count>\n1\n</parameter>\n<parameter=count>\n2")),
            R"([f {"text":"a<parameter=count>\n1","count":2}])");
}

TEST(CallParser, ReadsAMisspeltStartTag) {
  for (const char* tag : {"<parameter name=\"days\">", "<parameter='days'>", "<parameter=days",
                          "</function>\n<parameter=days>"})
    EXPECT_EQ(parse_note(fmt::format("</parameter>\n{}\n3\n</parameter>\n</function>", tag)), kWholeNote)
        << tag;
  for (const char* tag : {"<function=\"note\">", "<function=note>\n<function=note>"})
    EXPECT_EQ(parse(fmt::format("<tool_call>\n{}\n<parameter=title>\nSeeds\n</parameter>\n{}", tag, kDays)),
              kWholeNote)
        << tag;
  const std::string xml =
      "<parameter name=\"on\">\n1\n</parameter>\n<parameter name=\"count\">\n2\n</parameter>";
  EXPECT_EQ(parse(call("text", xml)), "[f {\"text\":" + json::Writer().value(xml).take() + "}]");
}

TEST(CallParser, KeepsTextBetweenParametersOutOfTheirValues) {
  EXPECT_EQ(parse_note(fmt::format("</parameter>\nNow the days.\n{}", kDays)),
            fmt::format("{}Now the days.", kWholeNote));
  EXPECT_EQ(parse_note("</parameter>\nThat is\nall.\n</function>\n</tool_call>"),
            "[note {\"title\":\"Seeds\"}]That is\nall.");
}

TEST(CallParser, TakesCrlfAroundAValueForFraming) {
  EXPECT_EQ(parse("<tool_call>\r\n<function=f>\r\n<parameter=text>\r\na\r\nb\r\n</parameter>\r\n</function>"),
            R"([f {"text":"a\r\nb"}])");
  EXPECT_EQ(parse(call("text", "a\r")), R"([f {"text":"a\r"}])");
}

TEST(CallParser, ReadsJsonWhereTagsShouldBe) {
  EXPECT_EQ(parse("<tool_call>\n<function=f>\n{\"count\": 1}\n</function>\n</tool_call>"),
            R"([f {"count": 1}])");
  EXPECT_EQ(parse("<tool_call>{\"name\": \"now\", \"arguments\": {}}\n{\"name\": \"f\", \"arguments\": "
                  "{}}</tool_call>"),
            "[now {}][f {}]");
}

TEST(CallParser, RepairsAValueThatCannotBeAString) {
  const std::string cases[][3] = {{"count", "\"3\"", "3"},
                                  {"on", "\"true\"", "true"},
                                  {"size", "-.5", "-0.5"},
                                  {"list", R"("[\"a\"]")", R"(["a"])"},
                                  {"list", "[[1], 2", "[[1], 2]"},
                                  {"map", R"({"a": 1}})", R"({"a": 1})"},
                                  {"list", R"([{"a": 1])", R"([{"a": 1}])"},
                                  {"list", "[1] or [2]", R"("[1] or [2]")"},
                                  {"count", R"("\ud800")", R"("\"\\ud800\"")"},
                                  {"either", "\"3\"", R"("\"3\"")"}};
  for (const auto& [name, text, json] : cases)
    EXPECT_EQ(parse(call(name, text)), fmt::format(R"([f {{"{}":{}}}])", name, json));
}

TEST(CallParser, LeavesACallInMarkdownCodeAsText) {
  const std::string json = R"(<tool_call>{"name": "now", "arguments": {}}</tool_call>)";
  for (const std::string& text :
       {"```\n" + call("count", "1") + "\n```\nI have not done it.", "So:\n~~~xml\n" + json + "\n~~~",
        "````md\n```\n" + json + "\n```\n````", "Write `" + json + "` for that.",
        "1. So:\n   ```xml\n   " + json + "\n   ```\n", "```\n" + json + "\nI have not done it."}) {
    EXPECT_EQ(parse(text), text);
  }
}

TEST(CallParser, FindsACallAfterMarkdownCode) {
  for (const std::string text : {"```sh\nls\n```", "Use `ls`.", "A stray ` mark.", "About ~~~3", "```sh\nls"})
    EXPECT_EQ(parse(text + "\n" + call("count", "1")), text + R"([f {"count":1}])");
  EXPECT_EQ(parse(call("text", "```") + call("count", "1")), R"([f {"text":"```"}][f {"count":1}])");
}

TEST(CallParser, ReadsPythonsSpellingOfContainers) {
  const std::string cases[][3] = {
      {"list", "['north', 'south']", R"(["north", "south"])"},
      {"map", "{'deep': True}", R"({"deep": true})"},
      {"list", R"(('it\'s', "a 'b'", '"', None,))", R"(["it's", "a 'b'", "\"", null])"},
      {"map", R"({'a': [False, '\xe9'],})", R"({"a": [false, "\u00e9"]})"},
      {"list", "['it's']", R"("['it's']")"},
      {"text", "['north']", R"("['north']")"}};
  for (const auto& [name, text, json] : cases)
    EXPECT_EQ(parse(call(name, text)), fmt::format(R"([f {{"{}":{}}}])", name, json));
}

TEST(CallParser, RepairsTheJsonForm) {
  for (const std::string rest :
       {R"({"a": [1]}}})", R"({"a": [1]})", R"({"a": [1,],}})", R"({'a': [1]}})", R"({"a": [1])"}) {
    EXPECT_EQ(parse(R"(<tool_call>{"name": "f", "arguments": )" + rest + "</tool_call>"), R"([f {"a": [1]}])")
        << rest;
  }
}

TEST(CallParser, LeavesACallOfAToolThatIsNotOfferedAsText) {
  const std::string start = "<tool_call>\n<function=erase>\n<parameter=text>\n";
  const auto erase = [&](const std::string& text) {
    return start + text + "\n</parameter>\n</function>\n</tool_call>";
  };
  for (const std::string& text :
       {erase("all"), erase(call("count", "1")), start + "cut</para",
        std::string(R"(<tool_call>{"name": "erase", "arguments": {}}</tool_call>)"),
        std::string(R"(<tool_call>{"arguments": {}, "name": "erase"}</tool_call>)")}) {
    EXPECT_EQ(parse(text), text);
    EXPECT_EQ(parse(text, Ending::cut), text);
  }
  EXPECT_EQ(parse(erase("all") + "\n" + call("count", "1")), erase("all") + R"([f {"count":1}])");
}

TEST(CallParser, LosesNoTextOfAMalformedCall) {
  for (const char* text :
       {" Use <tool_call> tags. \n", "<function=other>", "<tool_call>\n<function=>", "a < b </tool_call>",
        "<tool_call>{oops}</tool_call>", R"(<tool_call>{"a": 1}</tool_call>)",
        R"(<tool_call>{"name": "f", "path": 1})", R"(<tool_call>{"name": "f)", "<tool_c"}) {
    EXPECT_EQ(parse(text), text);
  }
  EXPECT_EQ(parse("<tool_call><function=now>\nby the way\n</function></tool_call>"), "[now {}]by the way");
  EXPECT_EQ(parse(R"(<tool_call>{"name": "f", "arguments": {"a": oops}})"), R"([f {"a": ...]oops}})");
}

TEST(CallParser, ReportsACutCall) {
  const std::string start = "<tool_call>\n<function=f>\n<parameter=";
  EXPECT_EQ(parse(start + "text>\nRoses are", Ending::cut), R"([f {"text":"Roses are...])");
  EXPECT_EQ(parse(start + "text>\nred\n</para", Ending::cut), R"([f {"text":"red...])");
  EXPECT_EQ(parse(start + "list>\n[1, 2", Ending::cut), R"([f {"list":[1, 2...])");
  EXPECT_EQ(parse(start, Ending::cut), "[f {...]");
  EXPECT_EQ(parse(R"(<tool_call>{"name": "f", "arguments": {"a": "b)", Ending::cut), R"([f {"a": "b...])");
}

TEST(CallParser, CountsACallInReasoningOnlyIfNoAnswerFollows) {
  const std::string reasoning = "Hm.\n" + call("count", "1");
  EXPECT_EQ(parse("", Ending::natural, reasoning), R"((Hm.)[f {"count":1}])");
  EXPECT_EQ(parse(" ", Ending::natural, reasoning + " So."), R"((Hm.)[f {"count":1}]( So.))");
  EXPECT_EQ(parse(call("count", "2"), Ending::natural, reasoning), "(" + reasoning + R"()[f {"count":2}])");
}

TEST(CallParser, LeavesACallInReasoningThatWasCutAsReasoning) {
  for (const std::string& reasoning : {"Hm.\n" + call("count", "1") + " No, wait", call("count", "1"),
                                       call("text", "a long one").substr(0, 45)}) {
    EXPECT_EQ(parse("", Ending::cut, reasoning), "(" + reasoning + ")");
  }
}

// Each would take minutes if the time were quadratic.
TEST(CallParser, TakesLongRunsByTheByte) {
  for (const std::string unit : {" ", "<", "</parameter>", "<tool_call>{\"a\":", "["}) {
    std::string text;
    while (text.size() < 200'000) text += unit;
    EXPECT_EQ(parse(text), text);
    EXPECT_GT(parse("", Ending::natural, call("list", text + "x")).size(), text.size());
  }
}

TEST(CallParser, GivesTheSameEventsWhereverTheOutputIsCut) {
  const std::vector<std::string> parts = {"<tool_call>",
                                          "</tool_call>",
                                          "<function=f>",
                                          "</function>",
                                          "<parameter=text>",
                                          "<parameter=list>",
                                          "<parameter=either>",
                                          "<parameter=x>",
                                          "</parameter>",
                                          "\n",
                                          "\n",
                                          " ",
                                          std::string(63, ' '),
                                          "<",
                                          "é🌳",
                                          "12",
                                          "True",
                                          "`",
                                          "\r",
                                          "</text>",
                                          "</param",
                                          "<parameter name=\"count\">",
                                          "<parameter>",
                                          "\n```\n",
                                          "'",
                                          "<tool_call><function=other>",
                                          "[",
                                          "]",
                                          "{",
                                          "}",
                                          "\"",
                                          "\\",
                                          "\"a\":",
                                          ",",
                                          "<tool_call>\n<function=f>\n",
                                          R"(<tool_call>{"name": "f", "arguments": {)",
                                          R"(<tool_call>{"name":"now"})",
                                          call("text", "ü"),
                                          call("list", "[1]")};
  test::Random random(5);
  const auto babble = [&](int most) {
    std::string text;
    for (int n = random.below(most); n > 0; --n) text += parts[random.below(static_cast<int>(parts.size()))];
    text.resize(text.size() - std::min<size_t>(text.size(), random.below(3) * random.below(6)));
    return text.substr(0, complete_utf8_length(text));
  };
  int calls = 0;
  for (int round = 0; round < 10'000; ++round) {
    const std::string reasoning = babble(6);
    const std::string answer = babble(16);
    const Ending ending = random.below(2) == 0 ? Ending::natural : Ending::cut;
    SCOPED_TRACE(testing::Message() << reasoning << "</think>" << answer);
    const Segments events = parse_in_pieces(reasoning, answer, ending, [&] { return 1 + random.below(12); });
    ASSERT_EQ(describe(events), parse(answer, ending, reasoning));

    std::string arguments;
    for (const Segment& event : events) {
      if (const auto* piece = std::get_if<Arguments>(&event)) arguments += piece->json;
      const auto* end = std::get_if<CallEnded>(&event);
      if (end == nullptr) continue;
      std::string copy;
      JsonStream().feed(arguments, copy);
      ASSERT_EQ(copy, arguments);
      ASSERT_TRUE(!end->complete || json::Document(arguments).root().is_object());
      arguments.clear();
      ++calls;
    }
  }
  EXPECT_GT(calls, 5000);
}

}  // namespace
}  // namespace strata::tools
