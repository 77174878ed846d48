// Tuning cannot change an answer: long runs of the CUDA back end while its settings change.
#include <gmock/gmock.h>

#include "engine/backend/expert_cache/vram_plan.h"
#include "engine/backend/read_failure.h"
#include "engine/base/error.h"
#include "engine/base/units.h"
#include "tests/gpu/long_runs.h"
#include "tests/support/expect.h"
#include "tests/support/logits.h"
#include "tests/support/random.h"

namespace {

// How many more registrations succeed. WSL2 refuses large amounts in this way.
int pinnings_left = INT32_MAX;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names that --wrap demands.
extern "C" cudaError_t __real_cudaHostRegister(void* memory, size_t bytes, unsigned flags);
extern "C" cudaError_t __wrap_cudaHostRegister(void* memory, size_t bytes, unsigned flags) {
  return pinnings_left-- > 0 ? __real_cudaHostRegister(memory, bytes, flags) : cudaErrorMemoryAllocation;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace strata::test {
namespace {

using namespace backend;

using GpuTuning = GpuTest;

TEST_F(GpuTuning, TwoThousandTokensKeepTheirBitsWhileEveryLiveSettingChanges) {
  const ModelSpec spec = many_experts();
  const WrittenModel model(spec);
  const std::vector<Token> tokens = Random(8).tokens(2200, kVocabulary);
  const Logits expected = mixed_run(*model.on_gpu(), tokens, [] {});
  ASSERT_EQ(difference(expected, expected).largest, 0) << "a logit is not finite";

  Random random(9);
  const auto backend = model.on_gpu();
  const auto change_settings = [&] {
    if (random.below(12) == 0) backend->set_placement(random_placement(random, spec.layers * spec.experts));
  };
  for (int round = 0; round < 5; ++round)  // Random tokens earn few swaps.
    EXPECT_TRUE(identical(mixed_run(*backend, tokens, change_settings), expected));
  const BackendStatus status = backend->status();
  EXPECT_GT(std::min({status.expert_counts.hits, status.expert_counts.pcie_misses,
                      status.expert_counts.cpu_misses, status.swaps.experts}),
            1000);
}

TEST_F(GpuTuning, TheCachesSizeAndThePrefetchDepthChangeNoBitOfAPrefill) {
  // The ring holds a fraction of these experts, and the popular ones need several batches.
  ModelSpec spec = quantised("qwen3moe", 1024);
  spec.layers = 2;
  spec.experts = 400;
  spec.experts_used = 32;
  const WrittenModel model(spec);
  const std::vector<Token> tokens = Random(7).tokens(1000, kVocabulary);
  for (const bool fused : {false, true}) {
    const auto backend = model.on_gpu({.pf_fused = fused});
    const Logits expected = prefill_logits(*backend, tokens, kVocabulary);
    const Logits on_demand = prefill_logits(*backend, tokens, kVocabulary, 100);
    ASSERT_EQ(difference(expected, expected).largest, 0) << "a logit is not finite";
    EXPECT_TRUE(fused || identical(on_demand, expected));
    for (const int slots : {0, 500}) {
      backend->set_placement({.expert_cache = {.slots = slots}, .pf_prefetch_one = slots > 0});
      EXPECT_TRUE(identical(prefill_logits(*backend, tokens, kVocabulary), expected)) << slots;
      EXPECT_TRUE(identical(prefill_logits(*backend, tokens, kVocabulary, 100), on_demand))
          << slots << ", fetching on demand";
    }
  }
}

TEST_F(GpuTuning, ShortPromptsDivideTheirMissesWithTheSameBits) {
  const WrittenModel model(many_experts());
  const std::vector<Token> tokens = Random(7).tokens(200, kVocabulary);
  const Logits expected = prefill_logits(*model.on_gpu(), tokens, kVocabulary, 40);
  ASSERT_EQ(difference(expected, expected).largest, 0) << "a logit is not finite";
  const auto counts_with = [&](std::optional<double> pcie_frac) {
    const auto backend = model.on_gpu(
        {.prefill_chunk = 40, .placement = {.expert_cache = {.slots = 200}, .pcie_frac = pcie_frac}});
    EXPECT_TRUE(identical(prefill_logits(*backend, tokens, kVocabulary, 40), expected));
    return backend->status().short_prompt_counts;
  };
  EXPECT_EQ(counts_with(1).cpu_misses, 0);
  EXPECT_GT(counts_with(0).cpu_misses, counts_with(0.7).cpu_misses);
  const ExpertCounts divided = counts_with(std::nullopt);
  EXPECT_GT(std::min(divided.pcie_misses, divided.cpu_misses), 0);
}

TEST_F(GpuTuning, ShrinkingTheCacheGivesVramBackAndAutoTakesItAgain) {
  const WrittenModel model({.architecture = "qwen3moe", .context = 64, .experts = 256, .expert_width = 256});
  const auto backend = model.on_gpu();
  const auto free_and_cache = [&] {
    size_t free = 0;
    size_t total = 0;
    cuda::check(cudaMemGetInfo(&free, &total), "query the GPU's memory");
    return std::pair<uint64_t, uint64_t>(free, backend->status().vram.back().bytes);
  };
  const auto [free, cache] = free_and_cache();
  backend->set_placement({.expert_cache = {.bytes = 96 * kMiB}});
  const auto [more_free, smaller_cache] = free_and_cache();
  EXPECT_LE(smaller_cache, 96 * kMiB);
  EXPECT_GE(more_free - free, cache - smaller_cache);
  backend->set_placement({});
  EXPECT_EQ(backend->status().resident_experts, backend->status().experts);
}

TEST_F(GpuTuning, ExpertsThatCannotBePinnedGiveTheSameBits) {
  const WrittenModel model(quantised("qwen4exp"));
  const std::vector<Token> tokens = Random(5).tokens(70, kVocabulary);
  const BackendOptions options{
      .placement = {.expert_cache = {.slots = 24}, .pcie_frac = 1, .adapt_overlap = true}};
  const auto pinned = model.on_gpu(options);
  for (const int layers : {0, 2}) {
    pinnings_left = layers;
    const auto backend = model.on_gpu(options);
    pinnings_left = INT32_MAX;
    EXPECT_TRUE(identical(prefill_logits(*backend, tokens, kVocabulary),
                          prefill_logits(*pinned, tokens, kVocabulary)));
    EXPECT_TRUE(
        identical(decode_logits(*backend, tokens, kVocabulary), decode_logits(*pinned, tokens, kVocabulary)));
    const BackendStatus status = backend->status();
    EXPECT_THAT(status.notes, testing::Contains(testing::HasSubstr("the driver pins only")));
    EXPECT_EQ(status.expert_counts.pcie_misses > 0, layers > 0);
    EXPECT_GT(status.expert_counts.cpu_misses, 0);
  }
}

TEST_F(GpuTuning, ExpertsGiveTheSameBitsFromEveryTier) {
  const WrittenModel model(many_experts());
  const std::vector<Token> tokens = Random(8).tokens(1100, kVocabulary);
  const Logits expected = mixed_run(*model.on_gpu(), tokens, [] {});
  for (const double share : {0.7, 0.55}) {
    Random random(9);
    const auto backend =
        model.on_gpu({.ram_bytes = ram_for(model, share), .placement = {.expert_cache = {.slots = 60}}});
    const auto change_settings = [&] {
      if (random.below(40) != 0) return;
      Placement placement = random_placement(random, 1);
      placement.expert_cache = {.slots = random.below(96)};  // With more, none would stay on the disk.
      backend->set_placement(placement);
    };
    EXPECT_TRUE(identical(mixed_run(*backend, tokens, change_settings), expected)) << share;
    const ExpertCounts counts = backend->status().expert_counts;
    EXPECT_GT(std::min({counts.hits, counts.pcie_misses, counts.cpu_misses, counts.disk_reads}), 100)
        << share;
  }
}

TEST_F(GpuTuning, ChunksKeepTheirBitsWhenTheyAreJoinedToSpareTheDisk) {
  const std::vector<Token> tokens = Random(8).tokens(2000, kVocabulary);
  for (const char* architecture : {"qwen4exp", "qwen35moe", "gpt-oss", "gemma4"}) {
    ModelSpec spec = quantised(architecture, 2048);
    spec.experts = 128;
    spec.experts_used = 24;  // Both chunks of each pair are then long.
    const WrittenModel model(spec);
    const auto joining = model.on_gpu({.ram_bytes = ram_for(model, 0.8),
                                       .prefill_chunk = 512,
                                       .placement = {.expert_cache = {.slots = 8}}});
    ASSERT_EQ(joining->chunks_at_once(), 2);
    EXPECT_TRUE(identical(prefill_logits(*joining, tokens, kVocabulary, 1024),
                          prefill_logits(*model.on_gpu({.prefill_chunk = 512}), tokens, kVocabulary)))
        << architecture;
  }
}

TEST_F(GpuTuning, AFileThatIsCutShortFailsTheStepAndNotTheBackEnd) {
  ModelSpec spec = many_experts();
  spec.architecture = "qwen3moe";
  const WrittenModel model(spec);
  const std::vector<Token> tokens = Random(8).tokens(100, kVocabulary);
  const auto backend =
      model.on_gpu({.ram_bytes = ram_for(model, 0.25), .placement = {.expert_cache = {.slots = 20}}});
  std::filesystem::resize_file(model.model().files().path(), 4096);
  for (int round = 0; round < 2; ++round) {
    EXPECT_THROW(decode_logits(*backend, tokens, kVocabulary), ReadError);
    EXPECT_THAT([&] { prefill_logits(*backend, tokens, kVocabulary); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("tiny.gguf")));
  }
}

TEST_F(GpuTuning, AConversationTakesVramAsItGrowsAndGivesItBack) {
  const WrittenModel model({.architecture = "qwen3moe", .context = 32768});
  const auto backend = model.on_gpu({.sequences = 4});
  const auto state_bytes = [&] {
    const std::vector<MemoryUse> vram = backend->status().vram;
    return std::ranges::find(vram, kStateMemoryName, &MemoryUse::name)->bytes;
  };
  EXPECT_EQ(state_bytes(), 0);
  const std::vector<Token> tokens = Random(8).tokens(20000, kVocabulary);
  const Logits expected = prefill_logits(*backend, std::span(tokens).first(100), kVocabulary);
  const uint64_t short_bytes = state_bytes();
  prefill_logits(*backend, tokens, kVocabulary, 4000);
  EXPECT_GT(state_bytes(), short_bytes);
  backend->truncate(0, 0);
  EXPECT_EQ(state_bytes(), 0);
  EXPECT_TRUE(identical(prefill_logits(*backend, std::span(tokens).first(100), kVocabulary), expected));
}

TEST_F(GpuTuning, ASavedProfileChoosesTheFirstResidents) {
  const WrittenModel model(quantised("qwen3moe"));
  std::vector<float> profile(size_t{4} * 16);
  for (size_t layer = 0; layer < 4; ++layer) profile[16 * layer + 13] = 5;
  const auto backend = model.on_gpu({.placement = {.expert_cache = {.slots = 4}}, .use_profile = profile});
  for (const LayerResidency& layer : backend->residency()) EXPECT_TRUE(layer.resident[13]);
}

}  // namespace
}  // namespace strata::test
