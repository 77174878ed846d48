#include <cmath>

#include "engine/base/json/reader.h"
#include "engine/base/json/writer.h"
#include "engine/base/strings.h"
#include "tests/unit/checks.h"

namespace strata::json {
namespace {

using namespace std::string_view_literals;
using test::error_of;
using test::says;

template <class T>
std::string written(const T& value) {
  return Writer().value(value).take();
}

std::string refusal(std::string_view text) {
  return error_of([&] { return Document(text, "the body"); });
}

TEST(JsonWriter, PlacesSeparatorsInBothSpacings) {
  const auto write = [](Spacing spacing) {
    Writer out(spacing);
    out.begin_object().field("a", std::vector{1, 2}).field("b", std::optional<int>());
    out.key("c").begin_array().begin_object().end().value(true).raw("{}").end();
    return out.field("d", "x").end().take();
  };
  EXPECT_EQ(write(Spacing::compact), R"({"a":[1,2],"b":null,"c":[{},true,{}],"d":"x"})");
  EXPECT_EQ(write(Spacing::python), R"({"a": [1, 2], "b": null, "c": [{}, true, {}], "d": "x"})");
}

TEST(JsonWriter, EscapesWhatJsonRequiresAndNothingElse) {
  EXPECT_EQ(written("\"\\/\n\t\x1f\0é🙂"sv), R"("\"\\/\n\t\u001f\u0000é🙂")");
}

TEST(JsonWriter, ReplacesBytesThatAreNotUtf8) {
  EXPECT_EQ(written("a\xFFz\xF0\x9F\x99"), "\"a\uFFFDz\uFFFD\"");
  EXPECT_EQ(written("\xC0\x80"), "\"\uFFFD\uFFFD\"");            // Overlong.
  EXPECT_EQ(written("\xED\xA0\x80"), "\"\uFFFD\uFFFD\uFFFD\"");  // A surrogate.
}

TEST(JsonWriter, SpellsNumbersAsPythonDoes) {
  EXPECT_EQ(written(std::vector{1.0, -0.0, 0.1, 1e-4, 1e-5, 1e15, 1e16}),
            "[1.0,-0.0,0.1,0.0001,1e-05,1000000000000000.0,1e+16]");
  EXPECT_EQ(written(0.1F), "0.1");
  EXPECT_EQ(written(~uint64_t{0}), "18446744073709551615");
}

TEST(JsonWriter, RefusesNanAndInfinity) {
  EXPECT_THAT(error_of([] { return written(NAN); }), says("nan"));
  EXPECT_THAT(error_of([] { return written(-HUGE_VAL); }), says("-inf"));
}

TEST(Strings, AStreamHoldsBackOnlyACharacterThatCanStillBeCompleted) {
  EXPECT_EQ(complete_utf8_length("a\xF0\x9F\x99"), 1);
  EXPECT_EQ(complete_utf8_length("a\xF0\x9F\x99\x82"), 5);
  EXPECT_EQ(complete_utf8_length("a\x99\xFF"), 3);
  EXPECT_EQ(complete_utf8_length(""), 0);
}

TEST(Strings, QuotedTextCannotDriveATerminal) {
  EXPECT_EQ(printable("é\x1b[2J\n\xC2\x9B\xFF"), R"(é\u001b[2J\u000a\u009b\xff)");
  EXPECT_EQ(escape_controls("a\tb\n\r\u2028", "\t\n"), "a\tb\n\\u000d\\u2028");
  EXPECT_EQ(printable("ééé", 3), "éé...");
}

TEST(JsonReader, ReadsTypedFieldsAndTakesNullForAbsent) {
  const Document document(R"({"n": 5.0, "t": 1, "s": "a\u0000b", "on": true, "nothing": null})");
  const Value root = document.root();
  EXPECT_EQ(root["n"].integer(), 5);
  EXPECT_EQ(root["t"].number(), 1);
  EXPECT_EQ(root["s"].text(), "a\0b"sv);
  EXPECT_TRUE(root["on"].flag_or(false));
  EXPECT_EQ(root["nothing"].integer_or(7), 7);
  EXPECT_FALSE(root["absent"]["deeper"]);
}

TEST(JsonReader, NamesTheFieldInEveryComplaint) {
  const Document document(R"({"messages": [{"role": "user"}, {"role": 7}], "top_p": 1.5, "big": 1e30})",
                          "the body");
  const Value root = document.root();
  const Value second = root["messages"].items()[1];
  EXPECT_EQ(error_of([&] { return second["role"].text(); }), "messages[1].role must be a string, not 7");
  EXPECT_EQ(error_of([&] { return second["a"]["b"].flag(); }),
            "messages[1].a.b is missing; it must be true or false");
  EXPECT_EQ(error_of([&] { return root["top_p"].number(0, 1); }),
            "top_p must be a number from 0 to 1, not 1.5");
  EXPECT_EQ(error_of([&] { return root["top_p"].integer(0); }),
            "top_p must be an integer of at least 0, not 1.5");
  EXPECT_EQ(error_of([&] { return root["big"].integer(); }), "big must be an integer, not 1e+30");
  EXPECT_EQ(error_of([&] { return root["messages"]["role"]; }), "messages must be an object, not an array");
  EXPECT_EQ(error_of([&] { return root.items(); }), "the body must be an array, not an object");
}

TEST(JsonReader, RepairsHalfASurrogatePair) {
  const auto read = [](std::string_view text) { return std::string(Document(text).root().text()); };
  EXPECT_EQ(read(R"("build ok \ud83e")"), "build ok \uFFFD");
  EXPECT_EQ(read(R"("\uDE42\ud83d\ud83d\ude42\ud83d\n")"), "\uFFFD\uFFFD🙂\uFFFD\n");
  EXPECT_EQ(read(R"("\\ud83e")"), R"(\ud83e)");
}

TEST(JsonReader, SaysWhyADocumentIsRefused) {
  EXPECT_THAT(refusal(""), says("the body is not valid JSON", "empty"));
  EXPECT_THAT(refusal(R"({"a": 1,})"), says("comma"));
  EXPECT_THAT(refusal(R"({"a": "b)"), says("closing quote"));
  EXPECT_THAT(refusal("\"\xFF\""), says("UTF-8"));
  EXPECT_THAT(refusal("[\"a\nb\"]"), says("line break"));
  EXPECT_THAT(refusal("[123456789012345678901]"), says("64 bits"));
  EXPECT_THAT(refusal("[1] \\"), says("not valid JSON"));
}

TEST(JsonReader, SaysWhereADocumentIsWrong) {
  EXPECT_THAT(refusal(R"({"é": 1 "b": 2})"), says("line 1, column 9: a comma or } is missing"));
  EXPECT_THAT(refusal("[\n  1,\n  True]"), says("line 3, column 3: a value is missing"));
  EXPECT_THAT(refusal("{'a': 1}"), says("column 2: a name in double quotes"));
  EXPECT_THAT(refusal(R"({"a" 1})"), says("column 6: a colon"));
  EXPECT_THAT(refusal(R"(["C:\users"])"), says("column 5", "backslash"));
  EXPECT_THAT(refusal("[0, 01]"), says("column 5: a number is malformed"));
  EXPECT_THAT(refusal("[0, 1e999]"), says("column 5", "64 bits"));
  EXPECT_THAT(refusal("[[1]"), says("column 5: it ends"));
}

TEST(JsonReader, ARequestHasFewEnoughValuesAndNoKeyTwice) {
  const auto refuse = [](std::string_view text) {
    return error_of([&] { return Document::request(text, 6); });
  };
  EXPECT_EQ(refuse(R"({"a": [1, 2, ",\",,"], "b": 0})"), "no error");
  EXPECT_THAT(refuse(R"({"a": [1, 2, 3, 4], "b": 0})"), says("more than 6 JSON values"));
  EXPECT_EQ(refuse(R"({"a": [{"x": 1, "y": 2, "\u0078": 3}]})"), "a[0].x is given twice");
}

TEST(JsonReader, LimitsTheDepth) {
  const auto nested = [](int depth) { return std::string(depth, '[') + "0" + std::string(depth, ']'); };
  EXPECT_EQ(refusal(nested(kMaxDepth)), "no error");
  EXPECT_THAT(refusal(nested(kMaxDepth + 1)), says("nested more than 64"));
}

TEST(JsonReader, KeepsTheOrderOfKeys) {
  const std::string text = R"({"z": [1, 2.0, null], "a": {"é": false}, "m": 18446744073709551615})";
  EXPECT_EQ(Document("\xEF\xBB\xBF" + text).root().dump(Spacing::python), text);
}

}  // namespace
}  // namespace strata::json
