// The whole CUDA back end, on small models.
#include <gmock/gmock.h>

#include <iterator>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "tests/gpu/written_model.h"
#include "tests/support/expect.h"
#include "tests/support/logits.h"
#include "tests/support/pauses.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

using namespace backend;
using namespace model;

using GpuReference = GpuTestWith<const char*>;
INSTANTIATE_TEST_SUITE_P(, GpuReference, testing::ValuesIn(kArchitectures), kNamed);

TEST_P(GpuReference, MatchesTransformersAsOnePromptInChunksAndTokenByToken) {
  const ReferenceCase reference = load_reference(GetParam());
  const gguf::Files files(reference.model);
  const auto backend = cuda::open_cuda_backend(Model(files), {.context = 256}, plan_cpus(probe_machine()));
  const int vocabulary = reference.vocabulary();
  expect_within(kF16ActivationLimit, prefill_logits(*backend, reference.tokens, vocabulary),
                reference.logits);
  expect_within(kF16ActivationLimit, prefill_logits(*backend, reference.tokens, vocabulary, 23),
                reference.logits);
  expect_within(kF16ActivationLimit, decode_logits(*backend, reference.tokens, vocabulary), reference.logits);
}

TEST_P(GpuReference, MatchesTransformersWithAnInt8Cache) {
  const ReferenceCase reference = load_reference(GetParam());
  const gguf::Files files(reference.model);
  const auto backend = cuda::open_cuda_backend(Model(files), {.context = 256, .kv = KvFormat::int8},
                                               plan_cpus(probe_machine()));
  const int vocabulary = reference.vocabulary();
  expect_within(kInt8ActivationLimit, prefill_logits(*backend, reference.tokens, vocabulary),
                reference.logits);
  expect_within(kInt8ActivationLimit, decode_logits(*backend, reference.tokens, vocabulary),
                reference.logits);
}

class GpuModel : public GpuTestWith<const char*> {
 protected:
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
  const WrittenModel model(without_choices(quantised(GetParam())));
  const Logits expected = mixed_logits(*model.on_cpu());
  for (const bool fused : {false, true})
    expect_within(kInt8ActivationLimit, mixed_logits(*model.on_gpu({.pf_fused = fused})), expected);
}

TEST_P(GpuModel, AgreesWithTheCpuWhenEveryMatrixIsQuantised) {
  const WrittenModel model(
      without_choices({.architecture = GetParam(), .format_of = all_matrices(Format::Q8_0), .context = 256}));
  expect_within(kInt8ActivationLimit, mixed_logits(*model.on_gpu()), mixed_logits(*model.on_cpu()));
}

TEST_P(GpuModel, GivesTheSameBitsWhereverTheExpertsRun) {
  for (const ModelSpec& spec :
       {quantised(GetParam()), ModelSpec{.architecture = GetParam(), .context = 256}}) {
    const WrittenModel model(spec);
    Logits expected;
    const auto run = [&](const Placement& placement) {
      const auto backend = model.on_gpu({.placement = placement});
      // These steps find the cache full. After a prompt it refills beside them, however long that takes.
      Logits logits = decode_logits(*backend, std::span(tokens_).first(8), kVocabulary);
      std::ranges::copy(mixed_logits(*backend), std::back_inserter(logits));
      if (expected.empty()) expected = logits;
      EXPECT_TRUE(identical(logits, expected));
      const ExpertCounts counts = backend->status().expert_counts;
      return std::tuple(counts.hits > 0, counts.pcie_misses > 0, counts.cpu_misses > 0);
    };
    EXPECT_EQ(run({}), std::tuple(true, false, false));
    ASSERT_EQ(difference(expected, expected).largest, 0) << "a logit is not finite";
    EXPECT_EQ(run({.expert_cache = {.slots = 0}, .pcie_frac = 0}), std::tuple(false, false, true));
    EXPECT_EQ(run({.expert_cache = {.slots = 0}, .pcie_frac = 1}), std::tuple(false, true, false));
    const int half = is_dense(spec.architecture) ? 1 : spec.layers * spec.experts / 2;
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
  const WrittenModel model(quantised(GetParam()));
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

// The short chunk divides its misses, and the long one streams them.
TEST_P(GpuModel, GivesTheSameBitsWhenItsChunksArePaused) {
  ModelSpec spec = quantised(GetParam(), 512);
  spec.draft_layer = is_hybrid(spec.architecture);
  const WrittenModel model(spec);
  const auto backend = model.on_gpu({.sequences = 3, .placement = {.expert_cache = {.slots = 20}}});
  for (const size_t length : {20, 400}) expect_exact_pauses(*backend, length, kVocabulary, spec.layers);
}

TEST_P(GpuModel, ResumesFromACopyWithTheSameBits) {
  constexpr int kCut = 18;
  constexpr int kSaved = 41;
  const WrittenModel model(quantised(GetParam()));
  for (const KvFormat kv : {KvFormat::f16, KvFormat::int8}) {
    const auto backend = model.on_gpu({.sequences = 2, .kv = kv});
    const Logits expected = decode_logits(*backend, tokens_, kVocabulary);
    decode_logits(*backend, std::span(tokens_).first(kSaved), kVocabulary);
    SequenceCopier& copier = backend->copier();
    std::vector<uint8_t> state(copier.state_bytes());
    std::vector<uint8_t> start(copier.history_bytes(0, kCut));
    std::vector<uint8_t> rest(copier.history_bytes(kCut, kSaved));
    ASSERT_TRUE(copier.save_state(0, state) && copier.save_history(0, 0, kCut, start) &&
                copier.save_history(0, kCut, kSaved, rest));

    copier.load_history(1, 0, kCut, start);
    copier.load_history(1, kCut, kSaved, rest);
    copier.resume(1, kSaved, state);
    Logits resumed = expected;
    for (size_t position = kSaved; position < tokens_.size(); ++position) {
      Readout readout{.logits = std::span(resumed).subspan(position * kVocabulary, kVocabulary)};
      const Row row{1, std::span(tokens_).first(position + 1), &readout};
      backend->decode({&row, 1});
    }
    EXPECT_TRUE(identical(resumed, expected));

    std::ranges::fill(start, 0xFF);  // NaN in every format
    std::ranges::fill(state, 0xFF);
    copier.load_history(1, 0, kCut, start);
    copier.resume(1, kCut, state);
    EXPECT_FALSE(copier.save_history(1, 0, kCut, start));
    EXPECT_EQ(copier.save_state(1, state), state.empty());
  }
}

using GpuBackend = GpuTest;

TEST_F(GpuBackend, DividesADenseLayersSlicesAndKeepsTheirBits) {
  const WrittenModel model({.architecture = "qwen3",
                            .format_of = all_matrices(Format::Q8_0),
                            .layers = 2,
                            .context = 256,
                            .expert_width = 3 * 4096});
  ASSERT_GT(model.model().shape().mixture.experts, 1);
  const std::vector<Token> tokens = Random(7).tokens(60, kVocabulary);
  const Logits on_cpu = decode_logits(*model.on_cpu(), tokens, kVocabulary);
  const auto backend = model.on_gpu();
  const Logits decoded = decode_logits(*backend, tokens, kVocabulary);
  expect_within(kInt8ActivationLimit, decoded, on_cpu);
  expect_within(kInt8ActivationLimit, prefill_logits(*backend, tokens, kVocabulary), on_cpu);
  backend->set_placement({.expert_cache = {.slots = 2}, .pcie_frac = 0.5});
  EXPECT_TRUE(identical(decode_logits(*backend, tokens, kVocabulary, kMaxWindow), decoded));
  for (const LayerResidency& layer : backend->residency())
    EXPECT_EQ(std::ranges::count(layer.resident, true), 1);
  const ExpertCounts counts = backend->status().expert_counts;
  EXPECT_GT(std::min({counts.hits, counts.pcie_misses, counts.cpu_misses}), 0);
}

// The real indexer's budget. A block that one path keeps and another drops is one of 512, and the weakest.
TEST_F(GpuBackend, FusedUnfusedAndCpuAgreePastTheIndexersBudget) {
  ModelSpec spec = quantised("qwen4exp", 2560);
  spec.experts = spec.experts_used;
  spec.indexer_budget = 2048;
  const WrittenModel model(spec);
  const std::vector<Token> tokens = Random(7).tokens(2500, kVocabulary);
  const Logits on_cpu = prefill_logits(*model.on_cpu(), tokens, kVocabulary);
  const Logits unfused = prefill_logits(*model.on_gpu({.pf_fused = false}), tokens, kVocabulary);
  const Logits fused = prefill_logits(*model.on_gpu(), tokens, kVocabulary, 1100);
  for (const size_t from : {0, 2051 * kVocabulary}) {
    const auto tail = [&](const Logits& logits) { return std::span(logits).subspan(from); };
    expect_within(kInt8ActivationLimit, tail(unfused), tail(on_cpu));
    expect_within(kInt8ActivationLimit, tail(fused), tail(on_cpu));
    expect_within(kInt8ActivationLimit, tail(fused), tail(unfused));
  }
}

// Only at this size do several warps share each sum of a hyper-connection. Real files hold those in these
// formats.
TEST_F(GpuBackend, AgreesWithTheCpuAtFlashsWidthAndRank) {
  const std::vector<Token> tokens = Random(7).tokens(40, kVocabulary);
  for (const Format format : {Format::BF16, Format::Q8_0}) {
    const auto format_of = [=](std::string_view tensor) {
      return tensor.find("hc_") != std::string_view::npos ? format : Format::F16;
    };
    const WrittenModel model(ModelSpec{.format_of = format_of,
                                       .width = 2560,
                                       .context = 256,
                                       .experts = 3,
                                       .experts_used = 3,
                                       .stream_rank = 320,
                                       .indexer_budget = 256});
    const Difference limit = is_float(format) ? kF16ActivationLimit : kInt8ActivationLimit;
    const Logits expected = prefill_logits(*model.on_cpu(), tokens, kVocabulary);
    const auto backend = model.on_gpu();
    const Logits decoded = decode_logits(*backend, tokens, kVocabulary);
    expect_within(limit, decoded, expected);
    expect_within(limit, prefill_logits(*backend, tokens, kVocabulary), expected);
    for (const int window : {3, kMaxWindow})
      EXPECT_TRUE(identical(decode_logits(*backend, tokens, kVocabulary, window), decoded)) << window;
  }
}

// The text is longer than the rings, and Gemma's heads have their real sizes.
TEST_F(GpuBackend, SlidesItsWindowsAsTheCpuDoesAndResumesAcrossARingsEnd) {
  constexpr int kSaved = 400;
  const std::vector<Token> tokens = Random(7).tokens(760, kVocabulary);
  for (const auto& [architecture, head_size] : {std::pair{"gpt-oss", 64}, {"gemma4", 512}}) {
    const WrittenModel model(ModelSpec{
        .architecture = architecture, .context = 1024, .head_size = head_size, .window = 100, .experts = 3});
    const Logits expected = prefill_logits(*model.on_cpu(), tokens, kVocabulary);
    const auto backend = model.on_gpu({.sequences = 2});
    expect_within(kF16ActivationLimit, prefill_logits(*backend, tokens, kVocabulary, 610), expected);
    const Logits decoded = decode_logits(*backend, tokens, kVocabulary, kMaxWindow);
    expect_within(kF16ActivationLimit, decoded, expected);

    decode_logits(*backend, std::span(tokens).first(kSaved), kVocabulary, kMaxWindow);
    SequenceCopier& copier = backend->copier();
    std::vector<uint8_t> state(copier.state_bytes());
    std::vector<uint8_t> history(copier.history_bytes(0, kSaved));
    ASSERT_TRUE(copier.save_state(0, state) && copier.save_history(0, 0, kSaved, history));
    copier.load_history(1, 0, kSaved, history);
    copier.resume(1, kSaved, state);
    Logits resumed = decoded;
    Readout readout{.logits = std::span(resumed).subspan(size_t{kSaved} * kVocabulary, kVocabulary)};
    const Row row{1, std::span(tokens).first(kSaved + 1), &readout};
    backend->decode({&row, 1});
    EXPECT_TRUE(identical(resumed, decoded));
  }
}

TEST_F(GpuBackend, RefusesWhatOnlyTheCpuComputes) {
  EXPECT_THAT([&] { (void)WrittenModel(ModelSpec{.architecture = "llama", .head_size = 96}).on_gpu(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("heads of 96 values; set device to cpu")));
}

TEST_F(GpuBackend, RefusesABudgetThatTheModelDoesNotFit) {
  const WrittenModel model(ModelSpec{});
  EXPECT_THAT([&] { (void)model.on_gpu({.vram_budgets = {100 * kMiB}}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("but 100.0 MiB is available")));
}

}  // namespace
}  // namespace strata::test
