// The same weights give the same bits, however a converter has named, joined and described them.
#include <gmock/gmock.h>

#include "engine/backend/cpu/ram_plan.h"
#include "tests/support/draft_cases.h"
#include "tests/unit/cpu/cpu_model.h"

namespace strata::test {
namespace {

using namespace backend;

using testing::ElementsAre;
using testing::HasSubstr;

// In each block that has all the parts, puts their rows into one tensor. Returns how often it did.
int join(ModelFile& file, const std::string& joined, const std::vector<std::string>& parts) {
  int joins = 0;
  for (int block = 0; block < 3; ++block) {
    const auto name = [&](const std::string& part) { return fmt::format("blk.{}.{}", block, part); };
    if (!std::ranges::all_of(parts, [&](const auto& part) { return file.tensors.contains(name(part)); }))
      continue;
    const TensorData& first = file.tensors.at(name(parts[0]));
    TensorData whole{first.format, first.shape, {}};
    const size_t matrices = whole.shape.size() == 3 ? whole.shape[2] : 1;
    for (size_t matrix = 0; matrix < matrices; ++matrix) {
      for (const std::string& part : parts) {
        const std::vector<uint8_t>& bytes = file.tensors.at(name(part)).bytes;
        std::copy_n(&bytes[matrix * bytes.size() / matrices], bytes.size() / matrices,
                    std::back_inserter(whole.bytes));
      }
    }
    uint64_t& rows = whole.shape[whole.shape.size() == 1 ? 0 : 1];
    rows = rows * whole.bytes.size() / first.bytes.size();
    for (const std::string& part : parts) file.tensors.erase(name(part));
    file.tensors[name(joined)] = std::move(whole);
    ++joins;
  }
  return joins;
}

ModelFile quantised(const char* architecture, bool draft_layer = false) {
  return make_model({.architecture = architecture, .format_of = mixed_format, .draft_layer = draft_layer});
}

// Enough tokens for the indexer to drop blocks, and then the draft layer's logits, if there is one.
Logits all_logits(Backend& backend) {
  const std::vector<Token> text = Random(5).tokens(50, kVocabulary);
  Logits logits = prefill_logits(backend, std::span(text).first(48), kVocabulary);
  if (backend.can_draft()) std::ranges::copy(draft_logits(backend, text, 48, 2), std::back_inserter(logits));
  EXPECT_EQ(difference(logits, logits).largest, 0) << "a logit is not finite";
  return logits;
}

Logits all_logits(const ModelFile& file) { return all_logits(*TinyModel(file).open()); }

TEST(Layouts, FlashAndItsDraftLayerMayJoinMatricesThatShareAnInput) {
  ModelFile file = quantised("qwen4exp", true);
  const Logits expected = all_logits(file);
  for (const std::string at : {"hc_attn", "hc_ffn"})
    EXPECT_EQ(join(file, at + "_down_inject.weight", {at + "_down.weight", at + "_inject.weight"}), 3);
  EXPECT_EQ(join(file, "attn_qkv_gate.weight", {"attn_qkv.weight", "attn_gate.weight"}), 1);
  EXPECT_EQ(join(file, "ssm_beta_alpha.weight", {"ssm_beta.weight", "ssm_alpha.weight"}), 1);
  EXPECT_TRUE(identical(all_logits(file), expected));
  const ModelFile draft = take_draft_layer(file);
  EXPECT_TRUE(identical(all_logits(*TinyModel(file, draft).open()), expected));
}

class FusedLayout : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, FusedLayout, testing::ValuesIn(kArchitectures), kNamed);

TEST_P(FusedLayout, GivesTheSameBitsFromRamAndFromTheMappedFile) {
  ModelFile file = quantised(GetParam());
  const Logits expected = all_logits(file);
  EXPECT_GT(join(file, "attn_qkv.weight", {"attn_q.weight", "attn_k.weight", "attn_v.weight"}), 0);
  join(file, "attn_qkv.bias", {"attn_q.bias", "attn_k.bias", "attn_v.bias"});
  const std::string ending = is_dense(GetParam()) ? ".weight" : "_exps.weight";
  EXPECT_EQ(join(file, "ffn_gate_up" + ending, {"ffn_gate" + ending, "ffn_up" + ending}), 2);
  const TinyModel fused(file);
  EXPECT_TRUE(identical(all_logits(*fused.open()), expected));

  const BackendOptions options{.context = 256};
  const uint64_t needed = cpu::make_plan(fused.model(), options, 1, UINT64_MAX).total_bytes();
  const auto mapped = fused.open({.context = 256, .ram_bytes = needed - 1});
  EXPECT_TRUE(mapped->reads_experts_from_file());
  EXPECT_TRUE(identical(all_logits(*mapped), expected));
}

TEST(Layouts, AnOlderQwen3NextHasOneMatrixThatGoesByKeyHead) {
  ModelFile file = quantised("qwen3next");
  const Logits expected = all_logits(file);
  const TensorData qkv = file.tensors.extract("blk.0.attn_qkv.weight").mapped();
  const TensorData gate = file.tensors.extract("blk.0.attn_gate.weight").mapped();
  TensorData& joined =
      file.tensors["blk.0.ssm_in.weight"] = {qkv.format, {256, qkv.shape[1] + gate.shape[1]}, {}};
  const size_t head_bytes = bytes_of(qkv.format, size_t{128} * 256);
  const auto append = [&](const TensorData& from, int first_head, int heads) {
    std::copy_n(&from.bytes[first_head * head_bytes], heads * head_bytes, std::back_inserter(joined.bytes));
  };
  for (int head = 0; head < 2; ++head) {  // Each has two value heads.
    append(qkv, head, 1);
    append(qkv, 2 + head, 1);
    append(qkv, 4 + 2 * head, 2);
    append(gate, 2 * head, 2);
  }
  EXPECT_TRUE(identical(all_logits(file), expected));
}

TEST(Layouts, ANormOfSeveralStreamsMayHaveARowForEach) {
  ModelFile file = quantised("qwen4exp");
  const Logits expected = all_logits(file);
  file.tensors.at("blk.0.hc_attn_norm.weight").shape = {256, 4};
  EXPECT_TRUE(identical(all_logits(file), expected));
}

TEST(Layouts, RatiosThatAreAllZeroMeanTheFamilysBlocks) {
  ModelFile file = quantised("qwen4exp", true);
  const Logits expected = all_logits(file);
  file.keys["qwen4exp.attention.compress_ratios"] = std::vector{0, 0, 4};
  const TinyModel model(file);
  EXPECT_THAT(model.open()->status().notes, ElementsAre(HasSubstr("compress_ratios are all 0")));
  EXPECT_TRUE(identical(all_logits(file), expected));
}

TEST(Layouts, OllamasFileRunsWithoutItsVisionTowerAndDraftLayer) {
  ModelFile file = quantised("qwen35moe");
  const Logits expected = all_logits(file);
  file.keys.erase("qwen35moe.full_attention_interval");
  file.keys["qwen35moe.attention.head_count_kv"] = std::vector{0, 2};
  for (const char* key : {"rope.dimension_sections", "mrope_sections", "rope.mrope_section"})
    file.keys[std::string("qwen35moe.") + key] = std::vector{11, 11, 10};
  for (const char* key : {"rope.mrope_interleaved", "ssm.v_head_reordered", "norm_top_k_prob"})
    file.keys[std::string("qwen35moe.") + key] = true;
  for (const char* key : {"vision.block_count", "image_token_id", "vision_start_token_id"})
    file.keys[std::string("qwen35moe.") + key] = 27U;
  file.keys["qwen35moe.feed_forward_length"] = 0U;
  file.tensors["blk.0.ssm_dt"] = file.tensors.extract("blk.0.ssm_dt.bias").mapped();
  for (const char* name : {"v.blk.0.attn_q.weight", "mtp.fc.weight"})
    file.tensors[name] = file.tensors.at("output_norm.weight");
  const TinyModel model(file);
  EXPECT_TRUE(identical(all_logits(*model.open()), expected));
  EXPECT_THAT(model.model().notes(), ElementsAre(HasSubstr("draft layer, which is in Ollama's layout")));
}

// Doubling is exact, so twice the scale of the scores is the same as twice the queries.
TEST(Layouts, AnAttentionScaleIsHonouredInAnyFamily) {
  ModelFile scaled = quantised("qwen35moe");
  ModelFile doubled = scaled;
  scaled.keys["qwen35moe.attention.scale"] = 2.0F / 16;
  std::vector<uint8_t>& bytes = doubled.tensors.at("blk.1.attn_q_norm.weight").bytes;
  std::vector<float> norm(bytes.size() / sizeof(float));
  dequantize(Format::F32, bytes.data(), norm);
  for (float& weight : norm) weight *= 2;
  bytes = encode_floats(Format::F32, norm);
  EXPECT_TRUE(identical(all_logits(scaled), all_logits(doubled)));
  EXPECT_FALSE(identical(all_logits(scaled), all_logits(quantised("qwen35moe"))));
}

}  // namespace
}  // namespace strata::test
