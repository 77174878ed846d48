// Sliding layers keep only their window, in a ring. These texts go round it several times.
#include <gmock/gmock.h>

#include "engine/backend/cpu/ram_plan.h"
#include "tests/support/draft_cases.h"
#include "tests/unit/cpu/cpu_model.h"

namespace strata::test {
namespace {

using namespace backend;

// The windows are shorter than a page, exactly one, and longer.
class Sliding : public testing::TestWithParam<std::tuple<const char*, int>> {
 protected:
  static int window() { return std::get<1>(GetParam()); }
  static ModelSpec spec() {
    return {
        .architecture = std::get<0>(GetParam()), .format_of = mixed_format, .width = 64, .window = window()};
  }
  const std::vector<Token> tokens_ = Random(5).tokens(450, kVocabulary);
};
INSTANTIATE_TEST_SUITE_P(, Sliding,
                         testing::Values(std::tuple("gpt-oss", 12), std::tuple("gpt-oss", 64),
                                         std::tuple("gemma4", 100)));

// RoPE sees only distances, so one sliding layer cannot tell a long text from its last window.
TEST_P(Sliding, SeesItsWindowAndNothingElse) {
  ModelSpec one_layer = spec();
  one_layer.format_of = all_matrices(Format::F16);
  one_layer.layers = 1;
  one_layer.experts = one_layer.experts_used;
  const TinyModel model(one_layer);
  const auto backend = model.open();
  const Logits all = prefill_logits(*backend, tokens_, kVocabulary);
  for (const size_t length : {129, 192, 193, 300, 450}) {
    const auto expected = std::span(all).first(length * kVocabulary).last(kVocabulary);
    const auto logits_of_last = [&](size_t count) {
      return prefill_logits(*backend, std::span(tokens_).first(length).last(count), kVocabulary);
    };
    const Logits whole = logits_of_last(window());
    expect_within(kF16CacheLimit, std::span(whole).last(kVocabulary), expected);
    const Logits too_short = logits_of_last(window() - 1);
    EXPECT_GT(difference(std::span(too_short).last(kVocabulary), expected).rms, kF16CacheLimit.rms);
  }
}

TEST_P(Sliding, GivesTheSameBitsForAnyChunksDraftsAndCopies) {
  const TinyModel model(spec());
  const auto backend = model.open({.sequences = 2, .prefill_chunk = 450, .kv = KvFormat::int8}, 1);
  const Logits expected = decode_logits(*backend, tokens_, kVocabulary, kMaxWindow);
  for (const int chunk : {450, 77})
    EXPECT_TRUE(identical(prefill_logits(*backend, tokens_, kVocabulary, chunk), expected)) << chunk;

  DraftedText text(*backend, 0, 420);
  for (int step = 0; text.length() < 400; ++step) {
    text.step(kMaxWindow - 1, step % kMaxWindow);
    if (step % 5 == 0) text.move_to(1 - step / 5 % 2, 1);
  }
}

TEST_P(Sliding, TakesNoMoreMemoryInALongerContext) {
  ModelSpec one_layer = spec();
  one_layer.layers = 1;
  const TinyModel model(one_layer);
  const auto bytes = [&](int context) {
    return cpu::make_plan(model.model(), {.context = context}, 1, UINT64_MAX).total_bytes();
  };
  EXPECT_EQ(bytes(4096), bytes(256));
  EXPECT_EQ(model.open()->copier().history_bytes(0, 4096), 0);
}

}  // namespace
}  // namespace strata::test
