#include "tests/unit/grammar/language.h"

namespace strata::grammar {
namespace {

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
      {R"({"type": "array", "uniqueItems": true, "minItems": 4,
           "items": {"type": "array", "maxItems": 1, "items": {"type": "boolean"}}})",
       "no value satisfies"},
      {R"({"type": "array", "uniqueItems": true, "minItems": 4,
           "items": {"type": "object", "properties": {"a": {"type": "boolean"}}}})",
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

}  // namespace
}  // namespace strata::grammar
