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
INSTANTIATE_TEST_SUITE_P(, GpuDrafts, testing::ValuesIn(kGpuArchitectures), kNamed);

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

using GpuDraftLayer = GpuTestWith<const char*>;
INSTANTIATE_TEST_SUITE_P(, GpuDraftLayer, testing::ValuesIn(kDraftLayerCases), kNamed);

TEST_P(GpuDraftLayer, MatchesAnIndependentImplementationAfterChunksAndSteps) {
  const WrittenModel model(draft_layer_spec(GetParam()));
  for (const bool prefills : {true, false})
    expect_drafts_as_numpy(*model.on_gpu(kOptions), GetParam(), kF16ActivationLimit, prefills);
}

}  // namespace
}  // namespace strata::test
