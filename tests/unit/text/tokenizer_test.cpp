#include "engine/text/tokenizer/tokenizer.h"

#include <random>

#include "engine/base/json/reader.h"
#include "engine/model/gguf/writer.h"
#include "engine/text/tokenizer/bpe.h"
#include "engine/text/tokenizer/pretokenizer.h"
#include "tests/support/tiny_model.h"
#include "tests/unit/checks.h"

namespace strata {
namespace {

using namespace text;

using test::error_of;
using test::says;
using testing::ElementsAre;

std::string words(std::string_view pretokenizer, std::string_view text) {
  std::string joined;
  Pretokenizer(pretokenizer, std::nullopt).split(text, [&](std::string_view word) {
    joined.append(word).append("|");
  });
  return joined;
}

TEST(Pretokenizer, EachFamilySplitsItsOwnWay) {
  const char* text = "WE'LL pay  12 (now)!\n\n  x";
  EXPECT_EQ(words("qwen2", text), "WE|'LL| pay| | |1|2| (|now|)!\n\n| | x|");
  EXPECT_EQ(words("smollm", text), "WE|'|LL| pay|  |1|2| (|now|)!|\n\n | x|");
  EXPECT_EQ(words("refact", text), words("smollm", text));
  EXPECT_EQ(words("gpt-2", text), "WE|'|LL| pay| | 12| (|now|)!|\n\n | x|");
  EXPECT_EQ(words("llama-bpe", "WE'LL pay 12345"), "WE|'LL| pay| |123|45|");
  EXPECT_EQ(words("gpt-4o", "WE'LL payHTTPNow 1234;\n/x"), "WE'LL| pay|HTTPNow| |123|4|;\n/|x|");
  EXPECT_EQ(words("qwen2", "\u0915\u093F"), "\u0915|\u093F|");
  EXPECT_EQ(words("qwen35", "\u0915\u093F"), "\u0915\u093F|");
  EXPECT_EQ(words("qwen2", "!\u180E!\u00A0!"), "!\u180E!|\u00A0|!|");
}

TEST(Pretokenizer, OnlyQwenComposes) {
  EXPECT_EQ(words("qwen35", "e\u0301a\u0302\u0323\u1100\u1161\u11A7"), "\u00E9\u1EAD\uAC00\u11A7|");
  EXPECT_EQ(words("smollm", "e\u0301"), "e|\u0301|");
}

class TokenizerTest : public testing::Test {
 protected:
  enum : Token {
    a,
    b,
    c,
    space,
    newline,
    less,
    bar,
    more,
    aa,
    ab,
    bc,
    space_a,
    newlines,
    lead,
    trail,
    end,
    eot,
    tag,
    padding
  };

  Tokenizer load(const char* model = "gpt2", const char* pre = "qwen2", const char* last_merge = "Ċ Ċ") {
    gguf::Writer out(folder_ / "t.gguf");
    out.set("tokenizer.ggml.model", model);
    out.set("tokenizer.ggml.pre", pre);
    out.set("tokenizer.ggml.tokens",
            std::vector{"a", "b", "c", "Ġ", "Ċ", "<", "|", ">", "aa", "ab", "bc", "Ġa", "ĊĊ", "Ã", "©",
                        "<|c|>", "<|endoftext|>", "<b>", "[PAD]"});
    out.set("tokenizer.ggml.token_type",
            std::vector{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3, 3, 4, 5});
    out.set("tokenizer.ggml.merges", std::vector{"b c", "a a", "a b", "Ġ a", last_merge});
    out.set("tokenizer.ggml.eos_token_id", uint32_t{end});
    out.finish();
    return Tokenizer(gguf::Files(folder_ / "t.gguf"));
  }

  std::vector<Token> encode(std::string_view text) {
    return tokenizer_.encode(text, ControlTokens::recognise);
  }

  test::TemporaryFolder folder_;
  Tokenizer tokenizer_ = load();
};

TEST_F(TokenizerTest, MergesTheBestRankFirstAndThenTheLeftmost) {
  EXPECT_THAT(encode("abc"), ElementsAre(a, bc));
  EXPECT_THAT(encode("aaa"), ElementsAre(aa, a));
  EXPECT_THAT(encode("ab a"), ElementsAre(ab, space_a));
  EXPECT_THAT(encode(""), ElementsAre());
}

TEST_F(TokenizerTest, ControlTokensAreRecognisedOnRequestAndTagsAlways) {
  EXPECT_THAT(encode("a<|c|><b>"), ElementsAre(a, end, tag));
  EXPECT_THAT(tokenizer_.encode("<|c|><b>", ControlTokens::as_text),
              ElementsAre(less, bar, c, bar, more, tag));
}

TEST_F(TokenizerTest, WordsRunAcrossPiecesButControlTokensDoNot) {
  const std::vector<Piece> pieces = {{"<|c|>\n", true}, {"\n<|c|>", false}, {"<|c", true}, {"|>", false}};
  EXPECT_THAT(tokenizer_.encode(pieces),
              ElementsAre(end, newlines, less, bar, c, bar, more, less, bar, c, bar, more));
}

TEST_F(TokenizerTest, GivesEachTokensBytes) {
  EXPECT_EQ(tokenizer_.bytes(lead), "\xC3");
  EXPECT_EQ(tokenizer_.decode(encode("é a\n<|c|><b>")), "é a\n<|c|><b>");
  EXPECT_EQ(tokenizer_.decode(std::vector<Token>{padding, padding + 1, -1}), "");
  EXPECT_EQ(tokenizer_.find("<b>"), tag);
  EXPECT_EQ(tokenizer_.find("<b>a"), std::nullopt);
  EXPECT_THAT(tokenizer_.stop_tokens(), ElementsAre(end, eot));
}

// Quadratic work would take hours on each of these.
TEST_F(TokenizerTest, CopesWithEndlessWords) {
  constexpr size_t kLength = 400'000;
  EXPECT_EQ(encode(std::string(kLength, 'a')).size(), kLength / 2);
  EXPECT_EQ(encode(std::string(kLength, ' ') + "b").size(), kLength + 1);
  std::string marks = "b";
  for (size_t i = 0; i < kLength; ++i) marks += "\u0301\u0316";
  EXPECT_THAT(encode(marks + "\xFF"), ElementsAre(b));  // This vocabulary lacks the other bytes.
}

// A merge may make a pair that ranks above itself, as "ab c" does here.
TEST(BytePairs, MergesALongWordAsItDoesItsParts) {
  const std::vector<std::string_view> spellings = {"a",  "b",  "c",    "x",    "ab", "abc",
                                                   "aa", "ca", "abab", "aaaa", "bb"};
  const std::vector<std::string_view> merges = {"ab c", "aa aa", "ab ab", "b b", "a b", "c a", "a a"};
  const BytePairs pairs(spellings, merges, Alphabet::bytes, [](Token) { return false; });
  std::mt19937 random(1);
  std::string word;
  std::vector<Token> in_parts;
  for (int i = 0; i < 500; ++i) {
    std::string part = "x";  // It merges with nothing.
    while (part.size() < 30) part += "aabbc"[random() % 5];
    pairs.encode(part, in_parts);
    word += part;
  }
  std::vector<Token> at_once;
  pairs.encode(word, at_once);
  EXPECT_EQ(at_once, in_parts);
}

TEST_F(TokenizerTest, RefusesAnUnknownOrDamagedTokenizerByName) {
  EXPECT_THAT(error_of([&] { return load("llama"); }), says("\"llama\" is not supported"));
  EXPECT_THAT(error_of([&] { return load("gpt2", "tekken"); }), says("\"tekken\" is not supported"));
  EXPECT_THAT(error_of([&] { return load("gpt2", "qwen2", "c c"); }), says("damaged", "\"c c\""));
}

Tokenizer tokenizer_with(const std::map<std::string, test::ModelFile::Value>& keys) {
  test::ModelFile file = test::make_scripted_model({"x"});
  for (const auto& [key, value] : keys) file.keys["tokenizer.ggml." + key] = value;
  const test::TemporaryFolder folder;
  return Tokenizer(gguf::Files(file.write(folder / "model.gguf")));
}

TEST(TokenizerKeys, APromptStartsWithOneBosIfTheFileSaysSo) {
  const Tokenizer adding = tokenizer_with({{"add_bos_token", true}, {"bos_token_id", 256U}});
  EXPECT_THAT(adding.encode_prompt("a"), ElementsAre(256, 'a'));
  EXPECT_THAT(adding.encode_prompt("<|endoftext|>a"), ElementsAre(256, 'a'));
  EXPECT_THAT(adding.encode("a", ControlTokens::recognise), ElementsAre('a'));
  EXPECT_THAT(tokenizer_with({{"bos_token_id", 256U}}).encode_prompt("a"), ElementsAre('a'));
  EXPECT_THAT(error_of([] {
                return tokenizer_with({{"add_bos_token", true}, {"bos_token_id", 999U}});
              }),
              says("bos_token_id, 999, is no token"));
}

TEST(TokenizerKeys, EveryEndOfAMessageStops) {
  const Tokenizer tokenizer = tokenizer_with({{"eom_token_id", 7U}, {"eos_token_ids", std::vector{8, 9}}});
  EXPECT_THAT(tokenizer.stop_tokens(), testing::IsSupersetOf({7, 8, 9}));
}

TEST(TokenizerKeys, TheFileDecidesOnNfc) {
  const auto count = [](bool nfc) {
    return tokenizer_with({{"normalizer.nfc", nfc}}).encode("e\u0301", ControlTokens::as_text).size();
  };
  EXPECT_EQ(count(true), 2);
  EXPECT_EQ(count(false), 3);
}

TEST(TokenizerKeys, WhatWouldChangeTheTokensIsRefusedByName) {
  for (const char* key : {"add_eos_token", "add_space_prefix", "normalizer.lowercase"}) {
    EXPECT_THAT(error_of([&] { return tokenizer_with({{key, true}}); }), says(key));
    EXPECT_EQ(tokenizer_with({{key, false}}).size(), 266);
  }
  EXPECT_THAT(error_of([] {
                return tokenizer_with({{"suppress_tokens", std::vector{5}}});
              }),
              says("suppress_tokens"));
}

// A file with only a tokenizer, whose tokens are given with their types.
Tokenizer vocabulary(const char* model, const char* pre,
                     const std::vector<std::pair<std::string, int32_t>>& entries,
                     const std::vector<std::string>& merges) {
  test::ModelFile file;
  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  for (const auto& [token, type] : entries) {
    tokens.push_back(token);
    types.push_back(type);
  }
  file.keys["tokenizer.ggml.model"] = model;
  file.keys["tokenizer.ggml.pre"] = pre;
  file.keys["tokenizer.ggml.tokens"] = tokens;
  file.keys["tokenizer.ggml.token_type"] = types;
  file.keys["tokenizer.ggml.merges"] = merges;
  file.keys["tokenizer.ggml.bos_token_id"] = 0U;
  file.keys["tokenizer.ggml.eot_token_id"] = 1U;
  const test::TemporaryFolder folder;
  return Tokenizer(gguf::Files(file.write(folder / "model.gguf")));
}

TEST(GemmaTokenizer, MergesCharactersAndFallsBackToBytes) {
  const Tokenizer gemma = vocabulary("gemma4", "",
                                     {{"<bos>", 3},
                                      {"<eos>", 3},
                                      {"\u2581", 1},
                                      {"é", 1},
                                      {"\u2581é", 1},
                                      {"é\u2581é", 1},
                                      {"<0xC3>", 6},
                                      {"<0xA0>", 6}},
                                     {"\u2581 é", "é \u2581é"});
  EXPECT_THAT(gemma.encode_prompt("é é à"), ElementsAre(0, 5, 2, 6, 7));
  EXPECT_EQ(gemma.decode(std::vector<Token>{5, 2, 6, 7}), "é é à");
}

TEST(GemmaTokenizer, NoTextBecomesAMarker) {
  const Tokenizer gemma = vocabulary(
      "gemma4", "",
      {{"<|tool_response>", 4}, {"<a|>", 4}, {"<", 1}, {"a", 1}, {"|", 1}, {">", 1}, {"<a", 1}, {"|>", 1}},
      {"< a", "| >", "<a |>"});
  EXPECT_THAT(gemma.encode("<a|>", ControlTokens::as_text), ElementsAre(6, 7));
  EXPECT_THAT(gemma.encode("<a|>", ControlTokens::recognise), ElementsAre(1));
  EXPECT_TRUE(gemma.is_stop(0));
}

TEST(TiktokenVocabularies, AWordThatIsATokenNeedsNoMerge) {
  const auto tokens = [](const char* pre) {
    return vocabulary("gpt2", pre, {{"<s>", 3}, {"aaa", 3}, {"a", 1}, {"Ġ", 1}, {"Ġaa", 1}}, {})
        .encode_prompt(" aa");
  };
  EXPECT_THAT(tokens("llama-bpe"), ElementsAre(0, 4));
  EXPECT_THAT(tokens("gpt-4o"), ElementsAre(4));
  EXPECT_THAT(tokens("qwen2"), ElementsAre(3, 2, 2));
}

TEST(TiktokenVocabularies, HarmonyGoesOnAfterTheEndOfAMessage) {
  const Tokenizer harmony =
      vocabulary("gpt2", "gpt-4o", {{"<|return|>", 3}, {"<|end|>", 3}, {"<|call|>", 3}}, {});
  EXPECT_THAT(harmony.stop_tokens(), ElementsAre(0, 2));
}

TEST(ReferenceTokenizers, GiveTheOriginalTokenizersIds) {
  const std::filesystem::path reference = "tests/data/reference";
  for (const char* model : test::kArchitectures) {
    const Tokenizer tokenizer(gguf::Files(reference / model / "model.gguf"));
    const json::Document cases(test::read_file(reference / model / "tokenizer_cases.json"));
    for (const json::Value& item : cases.root().items()) {
      const std::vector<Token> tokens = tokenizer.encode(item["text"].text(), ControlTokens::recognise);
      EXPECT_EQ(json::Writer().value(tokens).str(), item["ids"].dump())
          << model << ": " << item["text"].text();
    }
  }
}

}  // namespace
}  // namespace strata
