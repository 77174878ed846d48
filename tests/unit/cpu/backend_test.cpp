#include <gmock/gmock.h>

#include <limits>

#include "engine/backend/cpu/ram_plan.h"
#include "engine/base/error.h"
#include "engine/base/units.h"
#include "tests/support/draft_cases.h"
#include "tests/support/pauses.h"
#include "tests/support/random.h"
#include "tests/unit/cpu/cpu_model.h"

namespace strata::test {
namespace {

using namespace backend;
using namespace model;

using testing::Contains;
using testing::HasSubstr;
using testing::ThrowsMessage;

Token next_token(Backend& backend, std::span<const Token> text, Readout readout = {}) {
  const Row row{0, text, &readout};
  backend.decode({&row, 1});
  return readout.choice.chosen.token;
}

class ReferenceModel : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, ReferenceModel, testing::ValuesIn(kArchitectures), kNamed);

TEST_P(ReferenceModel, MatchesTransformersAsOnePromptAndTokenByToken) {
  const ReferenceCase reference = load_reference(GetParam());
  const gguf::Files files(reference.model);
  const auto backend = cpu::open_cpu_backend(Model(files), {}, plan_with_workers(0));
  expect_within(kF16CacheLimit, prefill_logits(*backend, reference.tokens, reference.vocabulary()),
                reference.logits);
  expect_within(kF16CacheLimit, decode_logits(*backend, reference.tokens, reference.vocabulary()),
                reference.logits);
}

TEST_P(ReferenceModel, MatchesTransformersWithAnInt8Cache) {
  const ReferenceCase reference = load_reference(GetParam());
  const gguf::Files files(reference.model);
  const auto backend = cpu::open_cpu_backend(Model(files), {.kv = KvFormat::int8}, plan_with_workers(0));
  expect_within(kInt8ActivationLimit, prefill_logits(*backend, reference.tokens, reference.vocabulary()),
                reference.logits);
}

class SeededModel : public testing::TestWithParam<const char*> {
 protected:
  static ModelSpec mixed_formats() { return {.architecture = GetParam(), .format_of = mixed_format}; }

  // Past the first page of the cache, and far enough that the indexer drops blocks.
  const std::vector<Token> tokens_ = Random(5).tokens(70, kVocabulary);
};
INSTANTIATE_TEST_SUITE_P(, SeededModel, testing::ValuesIn(kArchitectures), kNamed);

TEST_P(SeededModel, GivesTheSameBitsWhenItsChunksArePaused) {
  ModelSpec spec = mixed_formats();
  spec.layers = 4;
  spec.draft_layer = is_hybrid(spec.architecture);
  const TinyModel model(spec);
  expect_exact_pauses(*model.open({.sequences = 3}), 20, kVocabulary, spec.layers);
}

TEST_P(SeededModel, GivesTheSameBitsForAnyWindowChunkAndWorkers) {
  const TinyModel model(mixed_formats());
  const auto backend = model.open();
  const Logits expected = prefill_logits(*backend, tokens_, kVocabulary);
  ASSERT_EQ(difference(expected, expected).largest, 0) << "a logit is not finite";
  for (const int window : {1, 3, kMaxWindow}) {
    EXPECT_TRUE(identical(decode_logits(*backend, tokens_, kVocabulary, window), expected)) << window;
  }
  EXPECT_TRUE(identical(prefill_logits(*backend, tokens_, kVocabulary, 29), expected));
  for (const int workers : {1, 5}) {
    const auto shared = model.open({}, workers);
    EXPECT_TRUE(identical(prefill_logits(*shared, tokens_, kVocabulary), expected)) << workers;
    EXPECT_TRUE(identical(decode_logits(*shared, std::span(tokens_).first(3), kVocabulary),
                          std::span(expected).first(3 * kVocabulary)));
  }
}

TEST_P(SeededModel, GivesTheSameBitsWithAnyInstructionSet) {
  const TinyModel model(mixed_formats());
  const auto tokens = std::span(tokens_).first(40);
  const BackendOptions options{.kv = KvFormat::int8};
  const Logits expected = prefill_logits(*model.open(options, 0, cpu::Isa::scalar), tokens, kVocabulary);
  for (const cpu::Isa isa : {cpu::Isa::avx2, cpu::Isa::avx512}) {
    if (cpu::is_supported(isa)) {
      EXPECT_TRUE(identical(prefill_logits(*model.open(options, 0, isa), tokens, kVocabulary), expected))
          << cpu::isa_name(isa);
    } else {
      std::printf("skipped %s, which this CPU lacks\n", cpu::isa_name(isa).data());
    }
  }
}

TEST_P(SeededModel, KeepsSequencesInOneWindowApart) {
  const TinyModel model(mixed_formats());
  const auto backend = model.open({.sequences = 2});
  const std::vector<Token> other = Random(6).tokens(2 * tokens_.size(), kVocabulary);
  const Logits expected = prefill_logits(*backend, tokens_, kVocabulary);

  Logits logits(expected.size());
  for (size_t i = 0; i < tokens_.size(); ++i) {
    Readout readout{.logits = std::span(logits).subspan(i * kVocabulary, kVocabulary)};
    const Row rows[] = {{0, std::span(other).first(2 * i + 1)},
                        {0, std::span(other).first(2 * i + 2)},
                        {1, std::span(tokens_).first(i + 1), &readout}};
    backend->decode(rows);
  }
  EXPECT_TRUE(identical(logits, expected));
}

TEST_P(SeededModel, ResumesFromACopyWithTheSameBits) {
  // Within a block and a page, and then across both.
  constexpr int kCut = 18;
  constexpr int kSaved = 66;
  const TinyModel model(mixed_formats());
  for (const KvFormat kv : {KvFormat::f16, KvFormat::int8}) {
    const auto backend = model.open({.sequences = 2, .kv = kv});
    const Logits expected = prefill_logits(*backend, tokens_, kVocabulary);
    prefill_logits(*backend, std::span(tokens_).first(kSaved), kVocabulary);
    SequenceCopier& copier = backend->copier();
    std::vector<uint8_t> state(copier.state_bytes());
    std::vector<uint8_t> runs[] = {std::vector<uint8_t>(copier.history_bytes(0, kCut)),
                                   std::vector<uint8_t>(copier.history_bytes(kCut, kSaved))};
    ASSERT_TRUE(copier.save_state(0, state));
    ASSERT_TRUE(copier.save_history(0, 0, kCut, runs[0]));
    ASSERT_TRUE(copier.save_history(0, kCut, kSaved, runs[1]));

    copier.load_history(1, kCut, kSaved, runs[1]);
    copier.load_history(1, 0, kCut, runs[0]);
    copier.resume(1, kSaved, state);
    Logits logits(kVocabulary);
    Readout readout{.logits = logits};
    for (size_t length = kSaved + 1; length <= tokens_.size(); ++length) {
      const Row row{1, std::span(tokens_).first(length), &readout};
      backend->prefill({&row, 1});
    }
    EXPECT_TRUE(identical(logits, std::span(expected).last(kVocabulary)));
  }
}

TEST_P(SeededModel, ChoosesNoTokenAfterAValueThatIsNotFiniteAndThenRecovers) {
  for (const float poison :
       {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    ModelSpec spec = mixed_formats();
    spec.format_of = [mixed = spec.format_of](std::string_view tensor) {
      return tensor == "token_embd.weight" ? Format::F32 : mixed(tensor);
    };
    ModelFile file = make_model(spec);
    memcpy(file.tensors.at("token_embd.weight").bytes.data(), &poison, sizeof poison);  // In token 0.
    const TinyModel model(file);
    const auto backend = model.open({.kv = std::isnan(poison) ? KvFormat::int8 : KvFormat::f16});

    std::vector<Token> text(50, 7);
    const Logits healthy = prefill_logits(*backend, text, kVocabulary);
    text[1] = 0;
    prefill_logits(*backend, text, kVocabulary);
    text.push_back(0);
    EXPECT_EQ(next_token(*backend, text, {.sampler = {.temperature = 1, .top_logprobs = 3}}), kNoToken);
    SequenceCopier& copier = backend->copier();
    std::vector<uint8_t> state(copier.state_bytes());
    std::vector<uint8_t> history(copier.history_bytes(0, 2));
    EXPECT_EQ(copier.save_state(0, state), state.empty());
    EXPECT_FALSE(copier.save_history(0, 0, 2, history));
    EXPECT_TRUE(identical(prefill_logits(*backend, std::vector<Token>(50, 7), kVocabulary), healthy));
  }
}

// A dense model, since rounding may change a router's choice.
TEST(CpuBackend, RunsEveryBlockFormatCloseToItsValuesAsFloats) {
  const std::vector<Token> tokens = Random(7).tokens(12, kVocabulary);
  for (const Format format : kAllFormats) {
    SCOPED_TRACE(format_name(format));
    ModelFile file = make_model(
        {.architecture = "llama", .format_of = all_matrices(format), .layers = 1, .expert_width = 256});
    const Logits logits = prefill_logits(*TinyModel(file).open(), tokens, kVocabulary);
    for (auto& [name, tensor] : file.tensors) {
      std::vector<float> values(tensor.bytes.size() / block_size(tensor.format).bytes *
                                block_size(tensor.format).values);
      dequantize(tensor.format, tensor.bytes.data(), values);
      tensor = {Format::F32, tensor.shape, encode_floats(Format::F32, values)};
    }
    expect_within(kInt8ActivationLimit, logits, prefill_logits(*TinyModel(file).open(), tokens, kVocabulary));
  }
}

TEST(CpuBackend, ReadsASplitSetAsItDoesOneFile) {
  const ModelFile file = make_model({});
  const std::vector<Token> tokens = Random(8).tokens(5, kVocabulary);
  EXPECT_TRUE(identical(prefill_logits(*TinyModel(file, 3).open(), tokens, kVocabulary),
                        prefill_logits(*TinyModel(file).open(), tokens, kVocabulary)));
}

TEST(CpuBackend, FollowsAScript) {
  const TinyModel model(make_scripted_model({"one", "</think>", "one"}));
  const auto backend = model.open();
  std::vector<Token> text{'?'};
  for (int i = 0; i < 4; ++i) text.push_back(next_token(*backend, text));
  EXPECT_THAT(text, testing::ElementsAre('?', 265, 260, 266, kEndOfTurn));
}

TEST(CpuBackend, RefusesRowsThatItCannotPlace) {
  const TinyModel model({.architecture = "llama"});
  const auto backend = model.open({.context = 2});
  const auto refuses = [&](int sequence, const std::vector<Token>& text, const char* reason) {
    const Row row{sequence, text};
    EXPECT_THAT([&] { backend->decode({&row, 1}); }, ThrowsMessage<Error>(HasSubstr(reason)));
  };
  refuses(1, {1}, "no sequence 1");
  refuses(0, {kVocabulary}, "outside the vocabulary of 320");
  refuses(0, {kNoToken}, "outside the vocabulary");
  refuses(0, {}, "does not follow");
  refuses(0, {1, 2}, "position 1 does not follow the 0 tokens");
  decode_logits(*backend, std::vector<Token>{1, 2}, kVocabulary);
  refuses(0, {1, 2, 3}, "context of 2 tokens is full");
  EXPECT_THAT([&] { backend->prefill({}); }, ThrowsMessage<Error>(HasSubstr("1 to 2 rows")));
  const std::vector<Token> text{1, 2};
  const Row drafted[] = {{0, std::span(text).first(1)}, {.text = text, .draft = true}};
  EXPECT_THAT([&] { backend->prefill(drafted); }, ThrowsMessage<Error>(HasSubstr("cannot have drafts")));
}

TEST(CpuBackend, ReportsItsPlanAndWhatItCouldNotGrant) {
  const TinyModel model({.architecture = "qwen3moe", .context = 512});
  const auto backend = model.open({.context = 1000, .placement = {.pool_workers = 3}}, 1);
  decode_logits(*backend, std::vector<Token>{1, 2}, kVocabulary);
  const BackendStatus status = backend->status();
  EXPECT_EQ(backend->context(), 512);
  EXPECT_EQ(status.pool_workers, 1);
  EXPECT_THAT(status.notes,
              testing::ElementsAre(HasSubstr("512 tokens, not 1000"), HasSubstr("1 workers, not 3")));
  // Positions, layers, keys and values, heads, head size, bytes.
  EXPECT_THAT(status.ram, Contains(testing::FieldsAre("KV cache", 512 * 2 * 2 * 2 * 128 * 2)));
  EXPECT_EQ(status.expert_counts.cpu_misses, 2 * 2 * 3);
  EXPECT_EQ(status.step_times.steps, 2);
  EXPECT_GT(status.step_times.cpu_wait_seconds, 0);
}

TEST(CpuBackend, ChangesItsWorkersAndChunkWithoutChangingABit) {
  const TinyModel model({.context = 512});
  const auto backend = model.open({.prefill_chunk = 4, .placement = {.pool_workers = 0}}, 2);
  const std::vector<Token> tokens = Random(9).tokens(40, kVocabulary);
  const Logits expected = prefill_logits(*backend, tokens, kVocabulary);
  EXPECT_EQ(backend->status().pool_workers, 0);
  EXPECT_EQ(backend->status().most_pool_workers, 2);

  backend->set_placement({.pool_workers = 5});
  backend->set_prefill(1000, true);
  EXPECT_EQ(backend->status().pool_workers, 2);
  EXPECT_EQ(backend->status().prefill_chunk, 512);
  EXPECT_THAT(backend->status().notes, Contains(HasSubstr("2 workers, not 5")));
  EXPECT_TRUE(identical(prefill_logits(*backend, tokens, kVocabulary), expected));
  backend->set_placement({});
  EXPECT_THAT(backend->status().notes, testing::IsEmpty());
}

TEST(CpuBackend, RunsFromTheMappedFileWhenTheExpertsDoNotFit) {
  const TinyModel model({.format_of = only_experts(Format::IQ3_S, Format::Q2_0)});
  const BackendOptions options{.context = 64};
  const uint64_t needed = cpu::make_plan(model.model(), options, 1, kGiB).total_bytes();
  const auto open = [&](uint64_t ram) { return model.open({.context = 64, .ram_bytes = ram}); };
  const auto in_ram = open(needed);
  const auto mapped = open(needed - 1);
  EXPECT_THAT(in_ram->status().notes, testing::IsEmpty());
  EXPECT_THAT(mapped->status().notes, Contains(HasSubstr("from the mapped file")));
  EXPECT_THAT(mapped->status().ram, testing::Not(Contains(testing::FieldsAre("experts", testing::_))));
  const std::vector<Token> tokens = Random(9).tokens(20, kVocabulary);
  EXPECT_TRUE(
      identical(prefill_logits(*mapped, tokens, kVocabulary), prefill_logits(*in_ram, tokens, kVocabulary)));
}

TEST(CpuBackend, ShrinksOnlyAnAutomaticContextToFit) {
  const TinyModel model({.architecture = "qwen3moe", .context = 1 << 20});
  EXPECT_EQ(cpu::make_plan(model.model(), {}, 1, kGiB).limits.context, kDefaultContext);
  const cpu::RamPlan shrunk = cpu::make_plan(model.model(), {}, 1, 64 * kMiB);
  EXPECT_EQ(shrunk.limits.context, 16384);
  EXPECT_THAT(shrunk.notes, Contains(HasSubstr("only 64.0 MiB of RAM")));
}

TEST(CpuBackend, RefusesAContextThatWasAskedForWithTheLongestThatFits) {
  const TinyModel model({.architecture = "qwen3moe", .context = 1 << 20});
  const auto plan = [&](int context, uint64_t ram) {
    return cpu::make_plan(model.model(), {.context = context}, 1, ram);
  };
  const uint64_t ram = plan(5120, kGiB).total_bytes() - model.model().expert_bytes();
  EXPECT_EQ(plan(5120, ram).total_bytes(), ram);
  EXPECT_THAT([&] { plan(65536, ram); },
              ThrowsMessage<Error>(testing::EndsWith("context that fits is 5120")));
  EXPECT_THAT([&] { plan(5120, ram - 1); },
              ThrowsMessage<Error>(testing::EndsWith("context that fits is 4864")));
}

TEST(CpuBackend, RefusesAPlanThatDoesNotFitBeforeReadingAWeight) {
  const TinyModel model({.architecture = "qwen3moe", .context = 1 << 30});
  const auto open = [&] {
    cpu::open_cpu_backend(model.model(), {.context = 1 << 30, .sequences = 64}, plan_with_workers(0),
                          [](uint64_t, uint64_t) { ADD_FAILURE() << "it began to load"; });
  };
  EXPECT_THAT(open, ThrowsMessage<Error>(HasSubstr("of RAM, but")));
}

}  // namespace
}  // namespace strata::test
