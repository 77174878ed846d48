// Drafts and the draft layer on the GPU: the cases of the CPU back end, with part of the experts resident.
#include "tests/gpu/written_model.h"
#include "tests/support/draft_cases.h"
#include "tests/support/expect.h"

namespace strata::test {
namespace {

using namespace backend;

const BackendOptions kOptions{.context = 256,
                              .sequences = kDraftCaseSequences,
                              .placement = {.expert_cache = {.slots = 20}, .pcie_frac = 0.5}};

class GpuDrafts : public GpuTestWith<const char*> {
 protected:
  // The hybrids have their draft layers.
  static ModelSpec spec() {
    ModelSpec spec = quantised(GetParam());
    spec.draft_layer = is_hybrid(spec.architecture);
    return spec;
  }
};
INSTANTIATE_TEST_SUITE_P(, GpuDrafts, testing::ValuesIn(kArchitectures), kNamed);

TEST_P(GpuDrafts, RollBackExactlyForEveryCountKept) {
  expect_exact_rollback(*WrittenModel(spec()).on_gpu(kOptions));
}

TEST_P(GpuDrafts, RollBackExactlyInWindowsThatSequencesShare) {
  expect_exact_rollback_together(*WrittenModel(spec()).on_gpu(kOptions));
}

TEST_P(GpuDrafts, RollBackExactlyThroughCopies) {
  BackendOptions options = kOptions;
  options.kv = KvFormat::int8;
  expect_exact_rollback_through_copies(*WrittenModel(spec()).on_gpu(options));
}

TEST_P(GpuDrafts, LeaveEarlierHistoryAlone) {
  expect_history_ignores_what_follows(*WrittenModel(spec()).on_gpu(kOptions));
}

using GpuDraftVocabulary = GpuTest;

TEST_F(GpuDraftVocabulary, LeavesOutOnlyTokensPastThoseOfTheText) {
  constexpr int kLarge = 60000;
  const WrittenModel model(ModelSpec{.architecture = "qwen35moe", .vocabulary = kLarge, .draft_layer = true});
  const auto draft_logits = [](backend::Backend& backend, const std::vector<Token>& text) {
    decode_logits(backend, std::span(text).first(text.size() - 1), kLarge);
    Logits logits(kLarge);
    backend::Readout readout{.logits = logits};
    const backend::Row row{0, text, &readout};
    backend.draft({&row, 1});
    return logits;
  };
  const auto backend = model.on_gpu();
  const auto is_left_out = [](float logit) { return logit < -1e20F; };
  const Logits common = draft_logits(*backend, {5, 300, 7});
  EXPECT_TRUE(std::ranges::all_of(std::span(common).subspan(34000, 24000), is_left_out));
  EXPECT_TRUE(std::ranges::none_of(std::span(common).first(32768), is_left_out));
  EXPECT_TRUE(std::ranges::none_of(std::span(common).last(512), is_left_out));
  EXPECT_TRUE(std::ranges::none_of(draft_logits(*backend, {5, 58000, 7}), is_left_out));
}

using GpuDraftLayer = GpuTestWith<const char*>;
INSTANTIATE_TEST_SUITE_P(, GpuDraftLayer, testing::ValuesIn(kDraftLayerCases), kNamed);

TEST_P(GpuDraftLayer, MatchesAnIndependentImplementationAfterChunksAndSteps) {
  const WrittenModel model(draft_layer_spec(GetParam()));
  for (const bool prefills : {true, false})
    expect_drafts_as_numpy(*model.on_gpu(kOptions), GetParam(), kF16ActivationLimit, prefills);
}

}  // namespace
}  // namespace strata::test
