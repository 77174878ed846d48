// A model on several cards, which invented_cards.cpp makes of one.
#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>

#include "engine/base/error.h"
#include "tests/gpu/long_runs.h"
#include "tests/support/image_cases.h"
#include "tests/support/pauses.h"

namespace strata::test {
namespace {

using namespace backend;
using testing::ElementsAre;
using testing::Field;

BackendOptions on_cards(std::vector<int> ordinals, BackendOptions options = {}) {
  options.layer_split.assign(ordinals.size(), 1);
  options.device.ordinals = std::move(ordinals);
  return options;
}

class GpuStagesOf : public GpuTestWith<const char*> {
 protected:
  static ModelSpec spec(int context) {
    ModelSpec spec = quantised(GetParam(), context);
    spec.draft_layer = is_hybrid(spec.architecture);
    return spec;
  }
};
INSTANTIATE_TEST_SUITE_P(, GpuStagesOf, testing::ValuesIn(kArchitectures), kNamed);

TEST_P(GpuStagesOf, GiveTheBitsOfOneCard) {
  const WrittenModel model(spec(1024));
  const std::vector<Token> tokens = Random(5).tokens(700, kVocabulary);
  const auto logits = [&](Backend& backend) {
    const auto start = std::span(tokens).first(40);
    std::vector<Logits> all{decode_logits(backend, start, kVocabulary),
                            decode_logits(backend, start, kVocabulary, 5)};
    if (backend.can_draft()) all.push_back(draft_logits(backend, tokens, 40, 3));
    for (const int chunk :
         {256, 50}) {  // The first streams its experts, and the second shares them with the CPU.
      backend.set_prefill(chunk, true);
      all.push_back(prefill_logits(backend, tokens, kVocabulary, chunk * backend.chunks_at_once()));
    }
    return all;
  };
  const std::vector<Logits> expected = logits(*model.on_gpu());
  for (const std::vector<int>& cards : {std::vector{0, 0}, {1, 0}, {0, 1, 2}}) {
    const auto backend = model.on_gpu(on_cards(cards, {.placement = {.expert_cache = {.slots = 20}}}));
    const std::vector<Logits> actual = logits(*backend);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_EQ(difference(actual[i], expected[i]).largest, 0) << cards.size() << " cards, run " << i;
  }
}

using GpuStages = GpuTest;

TEST_F(GpuStages, PauseBetweenLayersWhileTheyWorkOnSuccessiveChunks) {
  ModelSpec spec = quantised("qwen4exp", 512);
  spec.draft_layer = true;
  const WrittenModel model(spec);
  for (const std::vector<int>& cards : {std::vector{0, 1}, {0, 1, 2}}) {
    const auto backend = model.on_gpu(
        on_cards(cards, {.sequences = 3, .prefill_chunk = 40, .placement = {.expert_cache = {.slots = 20}}}));
    for (const size_t length : {30, 190}) expect_exact_pauses(*backend, length, kVocabulary, spec.layers);
  }
}

TEST_F(GpuStages, RollDraftsBackInSharedWindowsAndThroughCopies) {
  for (const char* architecture : {"qwen4exp", "gemma4"}) {
    ModelSpec spec = quantised(architecture);
    spec.draft_layer = is_hybrid(architecture);
    const WrittenModel model(spec);
    const auto backend = model.on_gpu(on_cards(
        {0, 1, 2}, {.sequences = kDraftCaseSequences, .placement = {.expert_cache = {.slots = 20}}}));
    expect_exact_rollback_together(*backend);
    expect_exact_rollback_through_copies(*backend);
  }
}

TEST_F(GpuStages, ReadImagesAndHandThemToTheDraftLayer) {
  const WrittenModel reference(load_reference("qwen4exp").model);
  const auto tower = reference_tower(reference.model().files());
  expect_transformers_logits(*reference.on_gpu(on_cards({0, 1}, {.tower = tower})), *tower, "qwen4exp",
                             kF16ActivationLimit);
  const WrittenModel model(
      ModelSpec{.architecture = "qwen35moe", .width = kImageCaseWidth, .draft_layer = true, .images = true});
  expect_image_vectors_in_the_draft_layer(
      *model.on_gpu(on_cards({0, 1}, {.tower = reference_tower(model.model().files())})), model.model());
}

TEST_F(GpuStages, KeepTheirBitsFromEveryTierWhileTheSettingsChange) {
  const WrittenModel model(many_experts());
  const std::vector<Token> tokens = Random(8).tokens(1100, kVocabulary);
  const Logits expected = mixed_run(*model.on_gpu(), tokens, [] {});
  BackendOptions options = on_cards({0, 1}, {.placement = {.expert_cache = {.slots = 60}}});
  options.ram_bytes = ram_for(model, 0.6, options);
  const auto backend = model.on_gpu(options);
  Random random(9);
  const auto change_settings = [&] {
    if (random.below(20) != 0) return;
    Placement placement = random_placement(random, 1);
    placement.expert_cache = {.slots = random.below(96)};
    backend->set_placement(placement);
  };
  EXPECT_TRUE(identical(mixed_run(*backend, tokens, change_settings), expected));
  for (const CardStatus& card : backend->status().cards) {
    const auto [hits, pcie_misses, cpu_misses, disk_reads] = card.expert_counts;
    EXPECT_GT(std::min({hits, pcie_misses, cpu_misses, disk_reads}), 50) << card.device();
  }
}

TEST_F(GpuStages, AFileThatIsCutShortFailsThePromptAndNotTheBackEnd) {
  ModelSpec spec = many_experts();
  spec.architecture = "qwen3moe";
  const WrittenModel model(spec);
  BackendOptions options =
      on_cards({0, 1}, {.prefill_chunk = 40, .placement = {.expert_cache = {.slots = 20}}});
  options.ram_bytes = ram_for(model, 0.25, options);
  const auto backend = model.on_gpu(options);
  std::filesystem::resize_file(model.model().files().path(), 4096);
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT([&] { prefill_logits(*backend, Random(8).tokens(200, kVocabulary), kVocabulary, 200); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("tiny.gguf")));
  }
}

TEST_F(GpuStages, TellOfEachCardAndShareOneProfile) {
  const WrittenModel model(quantised("qwen3moe"));
  std::vector<float> profile(size_t{4} * 16);
  for (size_t layer = 0; layer < 4; ++layer) profile[16 * layer + layer] = 5;
  const auto backend = model.on_gpu({.device = {.ordinals = {2, 1}},
                                     .vram_budgets = {3 * kGiB, 2 * kGiB},
                                     .layer_split = {3, 1},
                                     .placement = {.expert_cache = {.slots = 4}},
                                     .use_profile = profile});
  const BackendStatus status = backend->status();
  EXPECT_EQ(status.device(), "cuda:2,cuda:1");
  EXPECT_EQ(status.vram_budget_bytes, 5 * kGiB);
  EXPECT_THAT(status.cards,
              ElementsAre(Field(&CardStatus::resident_experts, 3), Field(&CardStatus::first_layer, 3)));
  EXPECT_EQ(backend->use_profile(), profile);
  for (size_t layer = 0; layer < 4; ++layer) EXPECT_TRUE(backend->residency().at(layer).resident[layer]);

  EXPECT_THAT(
      [&] {
        (void)model.on_gpu({.device = {.ordinals = {0, 1}}, .vram_budgets = {3 * kGiB, 100 * kMiB}});
      },
      testing::ThrowsMessage<Error>(testing::HasSubstr("on cuda:1, the model needs")));
}

TEST_F(GpuStages, TheCheckNoticesACallForAnotherCard) {
  const cuda::Gpu other(1);
  EXPECT_NONFATAL_FAILURE(cudaStreamQuery(gpu().stream()), "uses card 0 while the thread has chosen 1");
}

}  // namespace
}  // namespace strata::test
