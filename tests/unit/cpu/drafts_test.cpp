#include <gmock/gmock.h>

#include <limits>

#include "engine/backend/cpu/ram_plan.h"
#include "engine/base/error.h"
#include "engine/base/units.h"
#include "tests/support/draft_cases.h"
#include "tests/unit/cpu/cpu_model.h"

namespace strata::test {
namespace {

using namespace backend;

using testing::HasSubstr;
using testing::ThrowsMessage;

const BackendOptions kOptions{.context = 256, .sequences = kDraftCaseSequences};

std::vector<uint8_t> saved_state(Backend& backend) {
  std::vector<uint8_t> state(backend.copier().state_bytes());
  EXPECT_TRUE(backend.copier().save_state(0, state));
  return state;
}

// The hybrids have their draft layers.
class Drafts : public testing::TestWithParam<const char*> {
 protected:
  static ModelSpec spec() {
    return {.architecture = GetParam(), .format_of = mixed_format, .draft_layer = is_hybrid(GetParam())};
  }
};
INSTANTIATE_TEST_SUITE_P(, Drafts, testing::ValuesIn(kArchitectures), kNamed);

TEST_P(Drafts, RollBackExactlyForEveryCountKept) { expect_exact_rollback(*TinyModel(spec()).open(kOptions)); }

TEST_P(Drafts, RollBackExactlyInWindowsThatSequencesAndWorkersShare) {
  expect_exact_rollback_together(*TinyModel(spec()).open(kOptions, 1));
}

TEST_P(Drafts, RollBackExactlyThroughCopies) {
  BackendOptions options = kOptions;
  options.kv = KvFormat::int8;
  expect_exact_rollback_through_copies(*TinyModel(spec()).open(options));
}

TEST_P(Drafts, LeaveEarlierHistoryAlone) {
  expect_history_ignores_what_follows(*TinyModel(spec()).open(kOptions));
}

TEST_P(Drafts, LeaveNoTraceInTheStateEvenIfNotFinite) {
  ModelSpec floats = spec();
  floats.format_of = all_matrices(Format::F32);
  ModelFile file = make_model(floats);
  const float poison = std::numeric_limits<float>::quiet_NaN();
  memcpy(file.tensors.at("token_embd.weight").bytes.data(), &poison, sizeof poison);  // In token 0.
  const TinyModel model(file);
  const std::vector<Token> tokens{5, 6, 0, 8};
  const std::span text(tokens);

  const auto plain = model.open(kOptions);
  decode_logits(*plain, text.first(2), kVocabulary);
  const auto drafted = model.open(kOptions);
  const Row rows[] = {{0, text.first(1)},
                      {0, text.first(2), nullptr, true},
                      {0, text.first(3), nullptr, true},
                      {0, text, nullptr, true}};
  drafted->decode(rows);
  drafted->keep_drafts(0, 1);
  if (drafted->can_draft()) draft_logits(*drafted, text, 2, 2);
  EXPECT_TRUE(saved_state(*drafted) == saved_state(*plain));
}

class DraftLayer : public testing::TestWithParam<const char*> {
 protected:
  const std::vector<Token> text_ = expected_text();
};
INSTANTIATE_TEST_SUITE_P(, DraftLayer, testing::ValuesIn(kDraftLayerCases), kNamed);

TEST_P(DraftLayer, MatchesAnIndependentImplementationFromEitherFile) {
  ModelFile file = make_model(draft_layer_spec(GetParam()));
  expect_drafts_as_numpy(*TinyModel(file).open(kOptions), GetParam(), kF16CacheLimit, /*prefills=*/true);
  const ModelFile draft = take_draft_layer(file);
  expect_drafts_as_numpy(*TinyModel(file, draft).open(kOptions), GetParam(), kF16CacheLimit,
                         /*prefills=*/false);
}

TEST_P(DraftLayer, ChangesNoBitOfTheModelsLogits) {
  ModelFile file = make_model(draft_layer_spec(GetParam()));
  const Logits with = prefill_logits(*TinyModel(file).open(kOptions), text_, kVocabulary);
  take_draft_layer(file);
  const TinyModel model(file);
  const auto without = model.open(kOptions);
  EXPECT_TRUE(identical(prefill_logits(*without, text_, kVocabulary), with));
  EXPECT_FALSE(without->can_draft());
  EXPECT_THAT([&] { draft_logits(*without, text_, 1, 1); },
              ThrowsMessage<Error>(HasSubstr("no draft layer")));
}

TEST_P(DraftLayer, DraftsTheSameBitsAfterAnyChunksAndFromMappedFiles) {
  ModelSpec spec = draft_layer_spec(GetParam());
  spec.format_of = mixed_format;
  ModelFile file = make_model(spec);
  const ModelFile draft = take_draft_layer(file);
  const TinyModel model(file, draft);
  const cpu::RamPlan plan = cpu::make_plan(model.model(), kOptions, 1, kGiB);
  const uint64_t needed = plan.total_bytes() - (plan.sequences - 1) * plan.context_bytes;
  const auto in_ram = model.open(kOptions);
  BackendOptions tight = kOptions;
  tight.ram_bytes = needed - 1;
  const auto mapped = model.open(tight);
  EXPECT_THAT(mapped->status().notes, testing::Contains(HasSubstr("from the mapped file")));
  prefill_logits(*in_ram, std::span(text_).first(50), kVocabulary);
  decode_logits(*mapped, std::span(text_).first(50), kVocabulary, 3);
  EXPECT_TRUE(identical(draft_logits(*in_ram, text_, 50, 3), draft_logits(*mapped, text_, 50, 3)));
}

TEST(ScriptedDrafts, AreRightWrongOrUnsureAsAsked) {
  const TinyModel model(make_scripted_model({"a", "b", "c"}, {}, "rwu"));
  const auto backend = model.open(kOptions);
  const std::vector<Token> text{'!', '!', 265, 266, 267, kEndOfTurn};
  const Row first{0, std::span(text).first(1)};
  backend->decode({&first, 1});
  std::vector<Token> layer_drafts;
  std::vector<int> percents;
  for (size_t length = 2; length < text.size(); ++length) {
    Readout readout{.sampler = {.top_logprobs = 0}};
    const Row row{0, std::span(text).first(length), &readout};
    backend->draft({&row, 1});
    layer_drafts.push_back(readout.choice.chosen.token);
    percents.push_back(static_cast<int>(std::lround(100 * std::exp(readout.choice.chosen.logprob))));
    backend->decode({&row, 1});
    EXPECT_EQ(readout.choice.chosen.token, text[length]);
  }
  EXPECT_THAT(layer_drafts, testing::ElementsAre(265, '?', 267, kEndOfTurn));
  EXPECT_THAT(percents, testing::ElementsAre(100, 100, 30, 100));
}

}  // namespace
}  // namespace strata::test
