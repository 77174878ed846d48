#include <set>

#include "engine/base/strings.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "tests/support/tiny_model.h"
#include "tests/unit/grammar/language.h"

namespace strata::grammar {
namespace {

using namespace text;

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

}  // namespace
}  // namespace strata::grammar
