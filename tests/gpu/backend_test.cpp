// The whole CUDA back end, on small models.
#include <gmock/gmock.h>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/cpu/cpu_backend.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/logits.h"
#include "tests/support/random.h"
#include "tests/support/tiny_model.h"

namespace strata::test {
namespace {

constexpr int kVocabulary = 320;

class WrittenModel {
 public:
  explicit WrittenModel(const ModelSpec& spec)
      : files_(make_model(spec).write(folder_ / "tiny.gguf")), model_(files_) {}

  [[nodiscard]] std::unique_ptr<Backend> on_gpu(const BackendOptions& options = {}) const {
    return open_cuda_backend(model_, options, plan_cpus(probe_machine()));
  }

  [[nodiscard]] std::unique_ptr<Backend> on_cpu() const {
    return open_cpu_backend(model_, {}, plan_cpus(probe_machine()));
  }

 private:
  TemporaryFolder folder_;
  gguf::Files files_;
  Model model_;
};

void expect_within(const Difference& limit, std::span<const float> actual, std::span<const float> expected) {
  const Difference found = difference(actual, expected);
  EXPECT_LE(found.largest, limit.largest);
  EXPECT_LE(found.rms, limit.rms);
  std::printf("largest difference %.5f, rms %.6f\n", found.largest, found.rms);
}

const auto kNamed = [](const auto& info) { return std::string(info.param); };

using GpuReference = GpuTestWith<const char*>;
INSTANTIATE_TEST_SUITE_P(, GpuReference, testing::ValuesIn(kReferenceArchitectures), kNamed);

TEST_P(GpuReference, MatchesTransformersAsOnePromptInChunksAndTokenByToken) {
  const std::optional<ReferenceCase> reference = load_reference(GetParam());
  if (!reference) GTEST_SKIP() << "../shared/reference is not there";
  const gguf::Files files(reference->model);
  const auto backend = open_cuda_backend(Model(files), {.context = 256}, plan_cpus(probe_machine()));
  const int vocabulary = reference->vocabulary();
  expect_within(kF16ActivationLimit, prefill_logits(*backend, reference->tokens, vocabulary),
                reference->logits);
  expect_within(kF16ActivationLimit, prefill_logits(*backend, reference->tokens, vocabulary, 23),
                reference->logits);
  expect_within(kF16ActivationLimit, decode_logits(*backend, reference->tokens, vocabulary),
                reference->logits);
}

class GpuModel : public GpuTestWith<const char*> {
 protected:
  // Experts of two sizes, beside other block formats and a float one.
  static ModelSpec quantised() {
    const auto format_of = [](std::string_view tensor) {
      if (tensor.ends_with("down_exps.weight"))
        return tensor.starts_with("blk.0.") ? Format::Q2_0 : Format::IQ4_NL;
      if (tensor.ends_with("exps.weight")) return Format::IQ3_S;
      return tensor.find("hc_") != std::string_view::npos ? Format::BF16 : Format::Q4_K;
    };
    return {.architecture = GetParam(), .format_of = format_of, .layers = 4, .context = 256, .experts = 16};
  }

  // With nothing to choose, no rounding can tip a router or the indexer.
  static ModelSpec without_choices(ModelSpec spec) {
    spec.experts = spec.experts_used;
    spec.indexer_budget = spec.context;
    return spec;
  }

  // A prompt in two chunks, then single steps, then windows.
  [[nodiscard]] Logits mixed_logits(Backend& backend) const {
    Logits logits(tokens_.size() * kVocabulary);
    size_t done = 0;
    for (const size_t count : {30, 14, 1, 1, 1, 1, 1, 1, 1, 1, 2, 3, 5, 8}) {
      std::vector<Readout> readouts(count);
      std::vector<Row> rows;
      for (Readout& readout : readouts) {
        readout.logits = std::span(logits).subspan(done * kVocabulary, kVocabulary);
        rows.push_back({0, std::span(tokens_).first(++done), &readout});
      }
      count > kMaxWindow ? backend.prefill(rows) : backend.decode(rows);
    }
    return logits;
  }

  const std::vector<Token> tokens_ = Random(5).tokens(70, kVocabulary);
};
INSTANTIATE_TEST_SUITE_P(, GpuModel, testing::ValuesIn(kArchitectures), kNamed);

TEST_P(GpuModel, AgreesWithTheCpuInF16) {
  const WrittenModel model(without_choices({.architecture = GetParam(), .context = 256}));
  expect_within(kF16ActivationLimit, mixed_logits(*model.on_gpu()), mixed_logits(*model.on_cpu()));
}

TEST_P(GpuModel, AgreesWithTheCpuWhenQuantised) {
  const WrittenModel model(without_choices(quantised()));
  expect_within(kInt8ActivationLimit, mixed_logits(*model.on_gpu()), mixed_logits(*model.on_cpu()));
}

TEST_P(GpuModel, GivesTheSameBitsWhereverTheExpertsRun) {
  for (const ModelSpec& spec : {quantised(), ModelSpec{.architecture = GetParam(), .context = 256}}) {
    const WrittenModel model(spec);
    Logits expected;
    const auto run = [&](const Placement& placement) {
      const auto backend = model.on_gpu({.placement = placement});
      const Logits logits = mixed_logits(*backend);
      if (expected.empty()) expected = logits;
      EXPECT_TRUE(identical(logits, expected));
      const ExpertCounts counts = backend->status().expert_counts;
      return std::tuple(counts.hits > 0, counts.pcie_misses > 0, counts.cpu_misses > 0);
    };
    EXPECT_EQ(run({}), std::tuple(true, false, false));
    ASSERT_EQ(difference(expected, expected).largest, 0) << "a logit is not finite";
    EXPECT_EQ(run({.expert_cache = {.slots = 0}, .pcie_frac = 0}), std::tuple(false, false, true));
    EXPECT_EQ(run({.expert_cache = {.slots = 0}, .pcie_frac = 1}), std::tuple(false, true, false));
    const int half = spec.architecture == "llama" ? 1 : spec.layers * spec.experts / 2;
    for (const bool overlap : {false, true}) {
      EXPECT_EQ(run({.expert_cache = {.slots = half},
                     .pcie_frac = 0.4,
                     .pool_workers = 2,
                     .adapt_overlap = overlap}),
                std::tuple(true, true, true));
    }
  }
}

TEST_P(GpuModel, GivesTheSameBitsInAnyWindow) {
  const WrittenModel model(quantised());
  const auto backend = model.on_gpu({.sequences = 2, .placement = {.expert_cache = {.slots = 20}}});
  const Logits expected = decode_logits(*backend, tokens_, kVocabulary);
  for (const int window : {3, kMaxWindow}) {
    EXPECT_TRUE(identical(decode_logits(*backend, tokens_, kVocabulary, window, 1), expected)) << window;
  }

  const std::vector<Token> other = Random(6).tokens(2 * tokens_.size(), kVocabulary);
  Logits beside(expected.size());
  for (size_t i = 0; i < tokens_.size(); ++i) {
    Readout readout{.logits = std::span(beside).subspan(i * kVocabulary, kVocabulary)};
    const Row window[] = {{0, std::span(other).first(2 * i + 1)},
                          {0, std::span(other).first(2 * i + 2)},
                          {1, std::span(tokens_).first(i + 1), &readout}};
    backend->decode(window);
  }
  EXPECT_TRUE(identical(beside, expected));
}

using GpuBackend = GpuTest;

TEST_F(GpuBackend, StreamsManyExpertsThroughTheRingWithoutChangingABit) {
  // A half of the ring holds some forty of these, and popular ones need several batches.
  const WrittenModel model({.architecture = "qwen3moe", .context = 1024, .experts = 200, .experts_used = 24});
  const std::vector<Token> tokens = Random(7).tokens(900, kVocabulary);
  const Logits expected =
      prefill_logits(*model.on_gpu({.placement = {.expert_cache = {.slots = 0}}}), tokens, kVocabulary);
  ASSERT_EQ(difference(expected, expected).largest, 0) << "a logit is not finite";
  EXPECT_TRUE(identical(prefill_logits(*model.on_gpu(), tokens, kVocabulary, 300), expected));
}

TEST_F(GpuBackend, RefusesABudgetThatTheModelDoesNotFit) {
  const WrittenModel model({});
  EXPECT_THAT([&] { (void)model.on_gpu({.vram_budget_bytes = 100 * kMiB}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("but 100.0 MiB is available")));
}

}  // namespace
}  // namespace strata::test
