#include <gmock/gmock.h>

#include <atomic>

#include "engine/base/error.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/model/ngrams.h"
#include "tests/support/tiny_model.h"

namespace strata::test {
namespace {

using namespace model;

using testing::ElementsAre;
using testing::HasSubstr;

// The message with which a model is refused, or nothing.
std::string refusal(const std::string& architecture, const std::function<void(ModelFile&)>& spoil) {
  ModelFile file = make_model({.architecture = architecture});
  spoil(file);
  const TemporaryFolder folder;
  const gguf::Files files(file.write(folder / "tiny.gguf"));
  try {
    const Model model(files);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::string refusal_of_key(const std::string& key, const ModelFile::Value& value) {
  return refusal("qwen4exp", [&](ModelFile& file) { file.keys["qwen4exp." + key] = value; });
}

TEST(Model, RefusesDimensionsThatMakeNoSenseByName) {
  EXPECT_THAT(refusal_of_key("block_count", 0U), HasSubstr("block_count is 0, but must be 1 to"));
  EXPECT_THAT(refusal_of_key("expert_used_count", 9U),
              HasSubstr("expert_used_count is 9, but must be 1 to 8"));
  EXPECT_THAT(refusal_of_key("attention.head_count_kv", 3U), HasSubstr("does not divide"));
  EXPECT_THAT(refusal_of_key("rope.freq_base", -1.0F), HasSubstr("rope.freq_base is -1"));
  EXPECT_THAT(refusal_of_key("ple.layers", std::vector{7}), HasSubstr("names layer 7"));
  EXPECT_THAT(refusal_of_key("attention.compress_ratios", std::vector{4, 0}), HasSubstr("faulty conversion"));
  EXPECT_THAT(refusal_of_key("attention.head_count_kv", std::vector{1, 2}),
              HasSubstr("differs from layer to layer"));
  EXPECT_THAT(refusal_of_key("ple.head_vocab_sizes", std::vector<uint64_t>(8, 1 << 20)),
              HasSubstr("per_layer_token_embd.weight has the shape"));
}

TEST(Model, RefusesRopeScalingOtherThanYarn) {
  EXPECT_THAT(refusal_of_key("rope.scaling.type", std::string("linear")), HasSubstr("is 'linear'"));
  EXPECT_THAT(refusal_of_key("rope.scaling.factor", 4.0F), HasSubstr("does not support RoPE scaling"));
  EXPECT_EQ(refusal_of_key("rope.scaling.type", std::string("none")), "");
  for (const char* key : {"attn_factor", "yarn_ext_factor", "yarn_log_multiplier", "factor"}) {
    const auto spoil = [&](ModelFile& file) {
      file.keys["qwen3.rope.scaling.type"] = std::string("yarn");
      file.keys["qwen3.rope.scaling.factor"] = 4.0F;
      file.keys[std::string("qwen3.rope.scaling.") + key] = 0.5F;
    };
    EXPECT_THAT(refusal("qwen3", spoil), HasSubstr(std::string("rope.scaling.") + key));
  }
}

TEST(Model, NamesEverySupportedArchitectureWhenItRefusesAnother) {
  const std::string message =
      refusal("llama", [](ModelFile& file) { file.keys["general.architecture"] = std::string("mamba"); });
  for (const char* name : kArchitectures) EXPECT_THAT(message, HasSubstr(name));
}

TEST(Model, RefusesTheOtherKindsOfGemma) {
  EXPECT_THAT(refusal("gemma4", [](ModelFile& file) { file.keys.erase("gemma4.expert_count"); }),
              HasSubstr("only the mixtures of experts"));
  for (const std::string key :
       {"gemma4.attention.shared_kv_layers", "gemma4.embedding_length_per_layer_input"})
    EXPECT_THAT(refusal("gemma4", [&](ModelFile& file) { file.keys[key] = 1U; }), HasSubstr(key));
}

TEST(Model, SlicesADenseNetworkByItsWidthsAlone) {
  const auto slices = [](uint32_t width, uint32_t inner_width) {
    ModelFile file = make_model({.architecture = "llama"});
    file.keys["llama.embedding_length"] = width;
    file.keys["llama.feed_forward_length"] = inner_width;
    const TemporaryFolder folder;
    const MixtureShape shape = read_shape(gguf::Files(file.write(folder / "tiny.gguf"))).mixture;
    EXPECT_EQ(shape.used, shape.experts);
    return std::pair(shape.experts, shape.width);
  };
  EXPECT_EQ(slices(5120, 17408), std::pair(17, 1024));  // Qwen3.8-27B
  EXPECT_EQ(slices(4096, 14336), std::pair(28, 512));   // Llama 3 8B
  EXPECT_EQ(slices(576, 1536), std::pair(1, 1536));     // SmolLM2-135M
}

TEST(Model, RefusesATensorThatItWouldHaveToIgnore) {
  const auto refusal_of_tensor = [](const char* architecture, const char* name) {
    return refusal(architecture,
                   [&](ModelFile& file) { file.tensors[name] = file.tensors["output_norm.weight"]; });
  };
  EXPECT_THAT(refusal_of_tensor("qwen3moe", "blk.0.attn_q.bias"),
              HasSubstr("blk.0.attn_q.bias is not part of qwen3moe"));
  EXPECT_THAT(refusal_of_tensor("qwen3", "rope_freqs.weight"),
              HasSubstr("rope_freqs.weight is not part of qwen3"));
  EXPECT_THAT(refusal_of_tensor("llama", "blk.0.attn_qkv.weight"),
              HasSubstr("blk.0.attn_qkv.weight has the shape"));
}

TEST(Model, RefusesAKeyThatWouldChangeTheArithmeticButNotItsNeutralValue) {
  const std::tuple<const char*, ModelFile::Value, ModelFile::Value> cases[] = {
      {"attention.sliding_window", 128U, 4096U},
      {"attention.causal", false, true},
      {"rope.scaling.attn_factor", 1.2F, 1.0F},
      {"final_logit_softcapping", 30.0F, 0.0F},
      {"expert_weights_scale", 2.5F, 1.0F},
      {"expert_weights_norm", false, true},
      {"expert_gating_func", 2U, 1U},
      {"expert_group_count", 8U, 1U},
      {"logit_scale", 6.0F, 1.0F},
      {"hidden_activation", std::string("gelu"), std::string("silu")},
      {"ssm.v_head_reordered", false, true},
      {"swiglu_clamp_exp", std::vector{7, 7}, 0U},
      {"a_key.of_next_year", true, false}};
  for (const auto& [key, changing, neutral] : cases) {
    EXPECT_THAT(refusal_of_key(key, changing), HasSubstr(fmt::format("qwen4exp.{} is ", key)));
    EXPECT_EQ(refusal_of_key(key, neutral), "");
  }
  EXPECT_THAT(refusal("qwen3moe", [](ModelFile& file) { file.keys["prism.hadamard.version"] = 1U; }),
              HasSubstr("prism.hadamard.version"));
}

TEST(Model, LeavesOutADraftLayerOfItsOwnThatItCannotRun) {
  ModelFile file = make_model({.architecture = "qwen35moe", .layers = 3});
  file.keys["qwen35moe.nextn_predict_layers"] = 1U;
  file.tensors["blk.2.nextn.enorm.weight"] = file.tensors["output_norm.weight"];
  const TemporaryFolder folder;
  const gguf::Files files(file.write(folder / "tiny.gguf"));
  const Model model(files);
  EXPECT_EQ(model.shape().layer_count(), 2);
  EXPECT_EQ(model.shape().all_layer_count(), 2);
  EXPECT_EQ(model.experts().size(), 2);
  EXPECT_THAT(model.notes(), ElementsAre(HasSubstr("blk.2.nextn.hnorm.weight is missing")));
}

TEST(Model, ReportsEveryByteOfTheEmbeddingThatItReads) {
  const TemporaryFolder folder;
  const gguf::Files files(make_model({}).write(folder / "tiny.gguf"));
  const Model model(files);
  std::atomic<uint64_t> reported = 0;
  const auto add = [&](uint64_t bytes, uint64_t /*total*/) { reported += bytes; };
  const HostMemory embedding = model.read_embedding({plan_cpus(probe_machine()).allowed, add});
  EXPECT_EQ(reported, model.embedding_bytes());
}

ModelFile draft_file(ModelSpec spec) {
  spec.draft_layer = true;
  ModelFile file = make_model(spec);
  return take_draft_layer(file);
}

class DraftFile : public testing::Test {
 protected:
  [[nodiscard]] Model with(const ModelFile& draft) const {
    return Model(files_, std::make_shared<gguf::Files>(draft.write(folder_ / "mtp.gguf")));
  }

  void expect_refused(const ModelFile& draft, const char* cause) const {
    EXPECT_THAT([&] { return with(draft); },
                testing::ThrowsMessage<Error>(testing::AllOf(HasSubstr("mtp.gguf"), HasSubstr(cause))));
  }

  TemporaryFolder folder_;
  gguf::Files files_{make_model({}).write(folder_ / "tiny.gguf")};
};

TEST_F(DraftFile, AddsOneLayerAndNoCopyOfTheEmbeddingOrOutput) {
  const Model shared = with(draft_file({}));
  EXPECT_EQ(shared.shape().layer_count(), 2);
  EXPECT_EQ(shared.shape().all_layers().at(2).block_tokens, 4);
  EXPECT_EQ(shared.experts().size(), 3);
  EXPECT_EQ(shared.embedding_bytes(), Model(files_).embedding_bytes());

  ModelFile whole = draft_file({});
  for (const char* name : {"token_embd.weight", "output.weight"})
    whole.tensors[name] = make_model({}).tensors.at(name);
  EXPECT_EQ(with(whole).loaded_bytes(), shared.loaded_bytes());
}

TEST_F(DraftFile, AttendsDenselyWithoutARatio) {
  ModelFile draft = draft_file({});
  std::erase_if(draft.tensors, [](const auto& entry) { return entry.first.starts_with("blk.2.indexer"); });
  for (const auto& ratios : {std::vector{0, 4, 0}, std::vector{0, 4}}) {
    draft.keys["qwen4exp.attention.compress_ratios"] = ratios;
    EXPECT_EQ(with(draft).shape().all_layers().at(2).block_tokens, 0);
  }
  draft.keys.erase("qwen4exp.attention.compress_ratios");
  EXPECT_EQ(with(draft).shape().all_layers().at(2).block_tokens, 0);
}

TEST_F(DraftFile, IsRefusedWithTheCauseIfItDoesNotSuitTheModel) {
  expect_refused(draft_file({.architecture = "qwen35moe"}),
                 "its architecture is 'qwen35moe', not 'qwen4exp'");
  expect_refused(draft_file({.width = 128}), "its embedding_length is 128, not 256");
  expect_refused(draft_file({.experts = 4}), "its expert_count is 4, not 8");
  expect_refused(draft_file({.layers = 3}), "its number of main layers is 3, not 2");
  expect_refused(make_model({.vocabulary = 288, .draft_layer = true}), "its vocabulary is 288, not 320");
  expect_refused(make_model({}), "it has none");
  ModelFile incomplete = draft_file({});
  incomplete.tensors.erase("blk.2.nextn.eh_proj.weight");
  expect_refused(incomplete, "blk.2.nextn.eh_proj.weight is missing");
}

// Flash-Next's constants, with the rows that transformers looks up.
TEST(Ngrams, HashAsTheRealModelDoes) {
  NgramShape shape{
      .length = 3, .boundary = 248044, .multipliers = {23703573157769, 20109073645365, 8052911324071}};
  uint64_t offset = 0;
  for (const int above : {3, 23, 33, 47, 59, 63, 69, 77, 81, 93, 107, 147, 153, 159, 161, 171}) {
    shape.head_offsets.push_back(offset);
    offset += shape.head_sizes.emplace_back(20'000'000 + above);
  }
  const auto rows = [&](const std::vector<Token>& text) {
    return std::vector{ngram_row(shape, text, 0), ngram_row(shape, text, 7), ngram_row(shape, text, 8),
                       ngram_row(shape, text, 15)};
  };
  EXPECT_THAT(rows({760}), ElementsAre(19535898, 159481876, 169296599, 315261947));
  EXPECT_THAT(rows({314, 9338, 369}), ElementsAre(11681901, 144632415, 161645402, 300795736));
  EXPECT_EQ(rows({5, shape.boundary, 760}), rows({760}));
  EXPECT_NE(rows({5, shape.boundary}), rows({shape.boundary}));
}

}  // namespace
}  // namespace strata::test
