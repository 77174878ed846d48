#include "engine/text/grammar/grammar.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "engine/base/strings.h"
#include "engine/text/grammar/argument_check.h"
#include "engine/text/grammar/constraint.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/tools/call_parser.h"
#include "tests/support/random.h"
#include "tests/support/tiny_model.h"
#include "tests/unit/checks.h"

namespace strata::grammar {
namespace {

using namespace text;

using test::error_of;
using test::says;
using Texts = std::vector<std::string>;

constexpr Token kStop = 256;

// Tokens 0 to 255 are the bytes.
const TokenIndex& vocabulary() {
  static const TokenIndex made = [] {
    Texts spellings;
    for (int byte = 0; byte < 256; ++byte) spellings.emplace_back(1, static_cast<char>(byte));
    spellings.insert(spellings.end(), {"<|im_end|>",
                                       "",
                                       "ab",
                                       "ab",
                                       "abc",
                                       "éèê",
                                       "seven77",
                                       "a long plain token",
                                       "\",",
                                       "a\"}",
                                       "\": ",
                                       "\xF0\x9F",
                                       "\x8C\xB3",
                                       "12",
                                       "\\n",
                                       "/parameter",
                                       "</parameter>",
                                       "\n</parameter>\n",
                                       "</function>",
                                       "\n</function>",
                                       "\n<parameter=",
                                       "1,1",
                                       "\", \"a\"",
                                       "a\",",
                                       "[1,1"});
    return TokenIndex(spellings, std::vector{kStop});
  }();
  return made;
}

Grammar compiled(std::string_view schema) {
  return Grammar::json_schema(json::Document(schema, "the schema").root());
}

bool matches(const Grammar& grammar, std::string_view text) {
  Constraint constraint(grammar, vocabulary());
  for (const unsigned char byte : text) {
    if (!allows(constraint.allowed(), byte)) return false;
    constraint.accept(byte);
  }
  return allows(constraint.allowed(), kStop);
}

void expect_language(const Grammar& grammar, const Texts& good, const Texts& bad) {
  for (const std::string& text : good) EXPECT_TRUE(matches(grammar, text)) << text;
  for (const std::string& text : bad) EXPECT_FALSE(matches(grammar, text)) << text;
}

void expect_language(std::string_view schema, const Texts& good, const Texts& bad) {
  SCOPED_TRACE(schema);
  expect_language(compiled(schema), good, bad);
}

std::string repeated(std::string_view text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

// Takes allowed tokens at random, with a liking for those that close something. A second constraint, which
// can cache nothing, must agree on every mask, and a token outside the mask must be refused.
std::string random_walk(const Grammar& grammar, test::Random& random) {
  Constraint constraint(grammar, vocabulary());
  Constraint forgetful(grammar, vocabulary(), 0);
  std::string text;
  for (;;) {
    const std::span<const uint32_t> mask = constraint.allowed();
    EXPECT_TRUE(std::ranges::equal(mask, forgetful.allowed())) << text;
    std::vector<Token> choices;
    for (Token token = 0; token < static_cast<Token>(32 * mask.size()); ++token) {
      const bool closes = vocabulary().spelling(token).find_first_of("\"]}/") != std::string_view::npos;
      if (allows(mask, token)) choices.insert(choices.end(), closes ? 12 : 1, token);
    }
    if (const Token other = kStop + random.below(26); !allows(mask, other)) {
      EXPECT_THROW(constraint.accept(other), Error) << text;
    }
    const Token token = choices[random.below(static_cast<int>(choices.size()))];
    if (token == kStop) return text;
    text += vocabulary().spelling(token);
    constraint.accept(token);
    forgetful.accept(token);
  }
}

TEST(Grammar, AllowsAnyJsonObject) {
  expect_language(
      Grammar::json_object(),
      {"{}", "\n\n{\n  \"a\": [1.5e-3, null, {\"\": true}],\n  \"b\":\"é🌳\\u00e9\\ud83c\\udf33\\n\"\n}"},
      {"", "[]", "{", "{} ", R"({"a": 01})", R"({"a": 1,})", R"({"a": "\ud83c"})", R"({"a": "\x"})",
       "{\"a\": \"\n\"}"});
}

TEST(Grammar, AllowsOnlyValidUtf8) {
  expect_language(R"({"type": "string"})", {"\"\xED\x9F\xBF\xF4\x8F\xBF\xBF\xC2\x80\""},
                  {"\"\xC0\x80\"", "\"\xE0\x80\x80\"", "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\"", "\"\xC3\"",
                   "\"\x80\""});
}

TEST(Grammar, BoundsWhiteSpaceAndDigits) {
  expect_language("true", {"[\n" + repeated(" ", 40) + "]", repeated("9", 19)},
                  {"[\n" + repeated(" ", 41) + "]", "[\n\n]", "[  ]", "\n\n\n1", repeated("9", 20)});
}

TEST(Grammar, EnforcesProperties) {
  const std::string listed =
      R"({"type": "object", "properties": {"a": {"type": "null"}, "b": true, "c": true}, "required": ["b"])";
  expect_language(listed + "}", {R"({"b":1})", R"({"a":null,"b":1,"c":2})"},
                  {"{}", R"({"a":null})", R"({"a":1,"b":1})", R"({"b":1,"b":1})", R"({"b":1,"d":1})"});
  expect_language(listed + R"(, "additionalProperties": {"type": "integer"}})", {R"({"b":1,"ab":1,"":2})"},
                  {R"({"b":1,"d":"x"})", R"({"b":1,"a":1})", R"({"b":1,"\u0061":1})"});
  expect_language(R"({"propertyNames": {"pattern": "^x"}, "minProperties": 1, "maxProperties": 2})",
                  {R"({"x":1,"xy":2})"}, {"{}", R"({"y":1})", R"({"x":1,"x1":1,"x2":1})"});
}

TEST(Grammar, LetsAnOptionalPropertyComeAnywhere) {
  expect_language(R"({"properties": {"a": true, "b": true, "c": true, "d": true}, "required": ["b", "d"]})",
                  {R"({"b":1,"a":1,"d":1})", R"({"c":1,"b":1,"d":1,"a":1})"},
                  {R"({"d":1,"b":1})", R"({"a":1,"b":1,"a":1,"d":1})", R"({"b":1,"c":1})"});
  expect_language(R"({"properties": {"a": {"type": "object", "properties": {}}}})", {R"({"a":{"x":1}})"},
                  {R"({"x":1})"});
}

TEST(Grammar, EnforcesUniqueItems) {
  expect_language(
      R"({"type": "array", "uniqueItems": true})",
      {"[]", "[1, 10, 1.5, -1, \"1\", [1], true]", R"(["a", "ab", "", "b"])", "[[1,2], [2,1], [1,1]]",
       R"([{"a":1,"b":2}, {"a":2,"b":1}, {}, []])", "[9007199254740992, 9007199254740993]"},
      {"[1, 2, 1]", "[1, 1.0]", "[100, 1e2]", "[0, -0]", "[null,null]", R"(["a", "\u0061"])",
       R"(["🌳", "\ud83c\udf33"])", R"([{"a":1,"b":[2]}, { "b": [2.0], "a": 1 }])", "[[],[ ]]"});
  expect_language(R"({"items": {"uniqueItems": true}})", {"[[1,2], [1,2]]"}, {"[[1,2], [2,2]]"});
  expect_language(R"({"uniqueItems": false})", {"[1,1]"}, {});
}

TEST(Grammar, NeverStartsAnItemThatCouldOnlyRepeat) {
  const auto may_follow = [](std::string_view items, std::string_view text, char next) {
    Constraint constraint(compiled(fmt::format(R"({{"uniqueItems": true, "items": {}}})", items)),
                          vocabulary());
    for (const unsigned char byte : text) constraint.accept(byte);
    return allows(constraint.allowed(), next);
  };
  EXPECT_FALSE(may_follow(R"({"enum": ["leek", "kale"]})", R"(["leek", ")", 'l'));
  EXPECT_TRUE(may_follow(R"({"enum": ["leek", "leeks"]})", R"(["leek", ")", 'l'));
  EXPECT_FALSE(may_follow(R"({"enum": ["leek", "kale"]})", R"(["leek", "kale")", ','));
  EXPECT_FALSE(may_follow(R"({"type": "integer", "minimum": 1, "maximum": 9})", "[1,", '1'));
  EXPECT_TRUE(may_follow(R"({"type": "integer", "minimum": 1, "maximum": 10})", "[1,", '1'));
}

TEST(Grammar, EnforcesItems) {
  expect_language(R"({"items": {"type": "integer"}, "minItems": 3, "maxItems": 4})",
                  {"[1,2,3]", "[1, 2, 3, 4]"}, {"[]", "[1,2]", "[1,2,3,4,5]", "[1,2,null]"});
  expect_language(R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": false})", {"[]", "[1]", "[1,2]"},
                  {"[2]", "[1,2,3]"});
  expect_language(R"({"minItems": 2})", {"[1,2]", "[1,2,3,4]"}, {"[1]"});
  expect_language(R"({"maxItems": 0})", {"[]"}, {"[1]"});
}

TEST(Grammar, CountsCharactersNotBytes) {
  expect_language(R"({"minLength": 2, "maxLength": 3})", {R"("é🌳")", R"("\n\ud83c\udf33a")"},
                  {R"("🌳")", R"("abcd")"});
}

TEST(Grammar, EnforcesPatterns) {
  expect_language(R"({"pattern": "b+\\d"})", {R"("abb1c")"}, {R"("b")"});
  expect_language(R"({"pattern": "^(?:[a-c]{2,3}|\"\\.)$|^z"})", {R"("abc")", R"("\".")", R"("zoo")"},
                  {R"("a")", R"("abca")", R"("az")"});
  expect_language(R"({"pattern": "^(?!\\.)(?!.*\\.\\.)(?=.*1)[a1.]+$", "maxLength": 4})", {R"("a.1")"},
                  {R"(".1")", R"("1..")", R"("aa")", R"("aaaa1")"});
}

TEST(Grammar, TakesTheCountsOfAPlainRunAsALength) {
  expect_language(R"({"pattern": "^[a-c]{2,100000}$", "maxLength": 3})", {R"("ab")", R"("abc")"},
                  {R"("a")", R"("abca")", R"("ad")"});
  expect_language(R"({"maxLength": 9, "pattern": "^.{0,2}$"})", {R"("é🌳")"},
                  {R"("abc")", R"("\n")", "\"\u2028\""});
}

TEST(Grammar, EnforcesFormats) {
  const std::string cases[][3] = {{"date", "2024-02-29", "2100-02-29"},
                                  {"time", "23:59:59.5+01:00", "24:00:00Z"},
                                  {"date-time", "2000-02-29T10:00:00Z", "2026-04-31T10:00:00Z"},
                                  {"duration", "P1DT2H", "PT"},
                                  {"email", "a.b+c@d-e.org", "a..b@c.org"},
                                  {"hostname", "a-1.example", "-a.example"},
                                  {"ipv4", "10.0.0.255", "10.0.0.256"},
                                  {"ipv6", "fe80::1", "1::2::3"},
                                  {"uri", "https://example.org:8080/a%20b?c=d#e", "example.org"},
                                  {"uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"}};
  for (const auto& [format, good, bad] : cases) {
    expect_language(R"({"format": ")" + format + "\"}", {'"' + good + '"'}, {'"' + bad + '"'});
  }
}

TEST(Grammar, EnforcesBoundsExactly) {
  for (const auto& [low, high] : {std::pair(-12.5, -3.0), {-1.0, 0.0}, {0.0, 100.25}, {7.0, 10.0}}) {
    const Grammar closed = compiled(fmt::format(R"({{"minimum": {}, "maximum": {}}})", low, high));
    const Grammar open =
        compiled(fmt::format(R"({{"exclusiveMinimum": {}, "exclusiveMaximum": {}}})", low, high));
    for (int quarters = -60; quarters < 420; ++quarters) {
      const double x = quarters / 4.0;
      EXPECT_EQ(matches(closed, fmt::format("{}", x)), x >= low && x <= high) << x;
      EXPECT_EQ(matches(open, fmt::format("{}", x)), x > low && x < high) << x;
    }
  }
  for (const auto& [low, high] : {std::pair(0.0, 1.0), {2.5e-4, 1.25e11}, {-3e10, -0.02}, {-15.0, 0.0}}) {
    const Grammar closed = compiled(fmt::format(R"({{"minimum": {}, "maximum": {}}})", low, high));
    for (const char* digits :
         {"1", "-1", "1.25", "1.251", "-1.5", "-1.51", "2.5", "2.49", "-2", "-3.0", "9.9"}) {
      for (int power = -13; power <= 13; ++power) {
        for (const std::string& text :
             {fmt::format("{}e{}", digits, power), fmt::format("{}E{:+03}", digits, power)})
          EXPECT_EQ(matches(closed, text), std::stod(text) >= low && std::stod(text) <= high) << text;
      }
    }
  }
  expect_language(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"1e-99", "9.9e-1"}, {"1e0", "-1e-9"});
  expect_language(R"({"exclusiveMaximum": 1})", {"0.999"}, {"0.99999999999999999999", "1.0"});
  expect_language(R"({"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740993})",
                  {"1", "9007199254740993"}, {"0", "-0", "1.5", "9007199254740994"});
  expect_language(R"({"type": "integer", "multipleOf": 5})", {"0", "-15"}, {"12"});
}

TEST(Grammar, CombinesSchemas) {
  expect_language(R"({"enum": ["a", "long", 1, 9, null, [1, 2]], "maxLength": 2, "maximum": 5})",
                  {R"("a")", "1", "null", "[1, 2]"}, {R"("long")", "9", "true"});
  expect_language(
      R"({"type": ["integer", "null"], "anyOf": [{"maximum": 1}, {"minimum": 9}], "title": "x", "x-y": 1})",
      {"1", "9", "null"}, {"5", "true"});
  expect_language(R"({"allOf": [{"$ref": "#/$defs/n"}], "maximum": 3, "$defs": {"n": {"type": "integer"}}})",
                  {"3"}, {"4", "1.5"});
  expect_language(
      R"({"type": "object", "oneOf": [{"properties": {"k": {"const": 1}}}, {"properties": {"k": {"const": 2}}}]})",
      {R"({"k":1})", R"({"k":2})"}, {"{}"});
}

TEST(Grammar, FollowsAmbiguousRecursionWithoutMultiplying) {
  const auto branch = [](const std::string& name) {
    return R"({"type": "object", "properties": {"x": {"$ref": "#"}, ")" + name +
           R"(": true}, "required": ["x", ")" + name + "\"]}";
  };
  const std::string start = repeated(R"({"x":)", 100) + "null";
  expect_language(R"({"anyOf": [{"type": "null"}, )" + branch("a") + "," + branch("b") + "]}",
                  {start + repeated(R"(,"a":1},"b":1})", 50)}, {start + repeated(R"(,"a":1})", 99)});
}

TEST(Grammar, NeverEntersWhatCannotBeCompleted) {
  Constraint constraint(
      compiled(R"({"type": ["null", "array"], "minItems": 2, "prefixItems": [true], "items": false})"),
      vocabulary());
  EXPECT_FALSE(allows(constraint.allowed(), '['));
  EXPECT_TRUE(allows(constraint.allowed(), 'n'));
}

TEST(Grammar, RefusesWhatItCannotEnforceByPath) {
  const std::string cases[][2] = {
      {R"({"not": {}})", "properties.a.not cannot be enforced"},
      {R"({"type": "array", "uniqueItems": true, "minItems": 3, "items": {"type": "boolean"}})",
       "no value satisfies"},
      {R"({"multipleOf": 0.5})", "properties.a.multipleOf"},
      {R"({"format": "colour"})", "properties.a.format"},
      {R"({"pattern": "(a)\\1"})", "properties.a.pattern cannot be enforced: \\1"},
      {R"({"pattern": "a.{30}$"})", "properties.a.pattern"},
      {R"({"pattern": "((a{999}){999}){999}"})", "properties.a.pattern"},
      {R"({"minLength": 1000000})", "minLength, format and pattern of properties.a"},
      {R"({"minLength": -1})", "properties.a.minLength must be"},
      {R"({"minProperties": 2})", "properties.a.minProperties"},
      {R"({"type": "text"})", "properties.a.type must be"},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "properties.a.oneOf"},
      {R"({"$ref": "other.json"})", "properties.a.$ref must be"},
      {R"({"$ref": "#/properties/a"})", "refers to itself"},
      {R"({"$ref": "#"})", "no value satisfies"},
      {R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})", "no value satisfies"},
      {R"({"allOf": [)" + repeated(R"({"anyOf": [{"minimum": 1}, {"maximum": 9}]},)", 40) + "true]}",
       "steps"},
      {R"({"title": ")" + repeated("x", 1 << 20) + "\"}", "the limit is 1048576"}};
  for (const auto& [property, phrase] : cases) {
    const std::string schema =
        R"({"type": "object", "required": ["a"], "properties": {"a": )" + property + "}}";
    EXPECT_THAT(error_of([&] { return compiled(schema); }), says(phrase));
  }
}

TEST(Constraint, SaysSoWhenTheVocabularyCannotGoOn) {
  const TokenIndex small({"x", "stop"}, std::vector<Token>{1});
  EXPECT_THAT(error_of([&] { return Constraint(Grammar::json_object(), small).allowed(); }),
              says("no token"));
}

TEST(Constraint, LooksPastDraftsWithoutAcceptingThem) {
  using Tokens = std::vector<Token>;
  Constraint constraint(compiled(R"({"const": true})"), vocabulary(), /*cache_bytes=*/0);
  const std::span<const uint32_t> first = constraint.allowed();
  Mask mask;
  ASSERT_TRUE(constraint.allowed_after(Tokens{'t', 'r'}, mask));
  EXPECT_TRUE(allows(mask, 'u') && !allows(mask, 't'));
  ASSERT_TRUE(constraint.allowed_after(Tokens{'t', 'r', 'u', 'e'}, mask));
  EXPECT_TRUE(allows(mask, kStop));
  EXPECT_FALSE(constraint.allowed_after(Tokens{'t', 'x', 'u'}, mask));
  EXPECT_FALSE(constraint.allowed_after(Tokens{'t', 'r', 'u', 'e', kStop}, mask));
  EXPECT_TRUE(allows(first, 't') && allows(constraint.allowed(), 't'));
}

TEST(Constraint, AllowsPrintedTagsButNoControlTokensOrPadding) {
  const test::TemporaryFolder folder;
  const Tokenizer tokenizer(gguf::Files(test::make_scripted_model({"x"}).write(folder / "model.gguf")));
  const TokenIndex tokens(tokenizer, 1000);
  Constraint constraint(compiled(R"({"type": "string"})"), tokens);
  constraint.accept('"');
  ASSERT_EQ(constraint.allowed().size(), 32);
  EXPECT_TRUE(allows(constraint.allowed(), tokenizer.find("<tool_call>").value_or(0)));
  for (const Token token : {tokenizer.find("<|im_start|>").value_or('a'), test::kEndOfTurn, 999}) {
    EXPECT_FALSE(allows(constraint.allowed(), token)) << token;
  }
  constraint.accept('"');
  EXPECT_TRUE(allows(constraint.allowed(), test::kEndOfTurn));
}

TEST(Constraint, LeadsRandomWalksToValidJson) {
  const Grammar grammar = compiled(R"({"type": "object", "required": ["s", "p", "n"], "properties": {
      "s": {"type": "string", "minLength": 2, "maxLength": 9}, "p": {"type": "string", "pattern": "xyz$", "maxLength": 8},
      "n": {"type": "number", "exclusiveMinimum": 0, "maximum": 12}, "free": {"type": "object"}}})");
  test::Random random(1);
  for (int round = 0; round < 100; ++round) {
    const std::string text = random_walk(grammar, random);
    SCOPED_TRACE(text);
    const json::Document document(text);
    const auto length = [&](const char* name) {
      return std::ranges::count_if(document.root()[name].text(),
                                   [](char byte) { return (byte & 0xC0) != 0x80; });
    };
    EXPECT_THAT(length("s"), testing::AllOf(testing::Ge(2), testing::Le(9)));
    EXPECT_LE(length("p"), 8);
    EXPECT_TRUE(document.root()["p"].text().ends_with("xyz"));
    EXPECT_GT(document.root()["n"].number(0, 12), 0);
  }
}

TEST(Constraint, LeadsRandomWalksToArraysWithoutRepeats) {
  test::Random random(3);
  for (const char* items :
       {R"({"enum": ["a", "ab", "abc", 1, 12, [1, 2]]})", R"({"type": ["boolean", "null"]})",
        R"({"type": "integer", "minimum": -2, "maximum": 12})",
        R"({"type": "string", "pattern": "^[aé]{1,2}$"})",
        R"({"type": "object", "properties": {"a": {"type": "boolean"}}})",
        R"({"type": "array", "uniqueItems": true, "items": {"enum": [1, 2]}})"}) {
    const Grammar grammar = compiled(
        fmt::format(R"({{"type": "array", "uniqueItems": true, "minItems": 3, "items": {}}})", items));
    for (int round = 0; round < 20; ++round) {
      const json::Document list(random_walk(grammar, random));
      std::set<std::string> distinct;
      for (const json::Value& item : list.root().items()) distinct.insert(item.dump());
      EXPECT_EQ(distinct.size(), list.root().items().size()) << list.root().dump();
    }
  }
}

// The shortcuts for plain text and for lengths must give what trying each token gives.
TEST(Constraint, AllowsExactlyTheTokensWhoseBytesMayCome) {
  test::Random random(4);
  for (
      const char* schema :
      {R"({"type": "string", "maxLength": 24})", R"({"type": "string", "pattern": "^[^q]{3,21}$"})",
       R"({"type": "string", "pattern": "ab12$", "maxLength": 25})",
       R"({"anyOf": [{"type": "string", "maxLength": 2}, {"type": "string", "pattern": "^[a-c ]*$", "maxLength": 30}]})",
       R"({"type": "array", "uniqueItems": true, "items": {"enum": ["a", "ab", 1, 12]}})"}) {
    const Grammar grammar = compiled(schema);
    Constraint masked(grammar, vocabulary());
    Constraint by_byte(grammar, vocabulary());
    for (int round = 0; round < 20; ++round) {
      const std::string text = random_walk(grammar, random);
      for (size_t length = 0; length < text.size(); ++length) {
        masked.restart(text.substr(0, length));
        for (Token token = kStop + 2; !vocabulary().spelling(token).empty(); ++token) {
          by_byte.restart(text.substr(0, length));
          ASSERT_EQ(allows(masked.allowed(), token),
                    std::ranges::all_of(vocabulary().spelling(token),
                                        [&](char byte) { return by_byte.try_accept(byte); }))
              << schema << text.substr(0, length) << " then " << vocabulary().spelling(token);
        }
      }
    }
  }
}

TEST(Constraint, GivesUpBeyondTheWorkAllowedAndGoesOnLater) {
  const Grammar grammar = compiled(R"({"items": {"type": "string", "maxLength": 5}, "uniqueItems": true})");
  Constraint interrupted(grammar, vocabulary());
  Constraint plain(grammar, vocabulary());
  std::stop_source stopped;
  stopped.request_stop();
  EXPECT_FALSE(interrupted.prepare(kAnyWork, stopped.get_token()));
  int attempts = 0;
  for (const char byte : std::string_view(R"(["ab", "abc", "a"])")) {
    for (size_t work = 1; !interrupted.prepare(work); work *= 2) ++attempts;
    EXPECT_TRUE(std::ranges::equal(interrupted.allowed(), plain.allowed()));
    interrupted.accept(byte);
    plain.accept(byte);
  }
  EXPECT_GT(attempts, 18);
}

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
  tools::CallParser parser(std::make_shared<tools::Toolbox>(offered, stays_valid));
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
  const auto toolbox = std::make_shared<tools::Toolbox>(offered);
  test::Random random(2);
  for (const CallForm form : {CallForm::xml, CallForm::json}) {
    const Grammar grammar = Grammar::tool_calls(std::span(offered).first(1), {form}, CallCount::one);
    for (int round = 0; round < 50; ++round) {
      const std::string text = random_walk(grammar, random);
      SCOPED_TRACE(text);
      ASSERT_EQ(valid_utf8(text), text);
      tools::CallParser parser(toolbox, {form}, tools::Constrained::all_tools);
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
