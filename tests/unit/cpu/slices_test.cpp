// A wide dense network is cut into slices, which the back ends treat as experts.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "engine/backend/cpu/ram_plan.h"
#include "engine/backend/workers/expert_file.h"
#include "tests/support/expect.h"
#include "tests/support/random.h"
#include "tests/unit/cpu/cpu_model.h"

namespace strata::test {
namespace {

constexpr int kWidth = 256;
constexpr int kSliceWidth = 4096;
constexpr int kSlices = 3;

ModelFile sliced(Format format, int layers = 1) {
  return make_model({.architecture = "qwen3",
                     .format_of = only_experts(format, format),
                     .layers = layers,
                     .width = kWidth,
                     .expert_width = kSlices * kSliceWidth});
}

// The same network with 32 more inner values that are 0, so that no slices of whole blocks divide it.
ModelFile uncuttable(ModelFile file) {
  constexpr uint32_t kInner = kSlices * kSliceWidth + 32;
  file.keys["qwen3.feed_forward_length"] = kInner;
  for (const char* name : {"blk.0.ffn_gate.weight", "blk.0.ffn_up.weight"}) {
    TensorData& tensor = file.tensors.at(name);
    tensor.shape[1] = kInner;
    tensor.bytes.resize(bytes_of(tensor.format, size_t{kInner} * kWidth));
  }
  TensorData& down = file.tensors.at("blk.0.ffn_down.weight");
  const size_t old_row = down.bytes.size() / kWidth;
  const size_t new_row = bytes_of(down.format, kInner);
  std::vector<uint8_t> padded(new_row * kWidth);
  for (size_t row = 0; row < kWidth; ++row)
    std::copy_n(&down.bytes[row * old_row], old_row, &padded[row * new_row]);
  down = {down.format, {kInner, kWidth}, padded};
  return file;
}

const std::vector<Token> kTokens = Random(3).tokens(20, kVocabulary);

// Only the order of one sum differs.
TEST(Slices, AddUpToTheWholeNetwork) {
  for (const Format format : {Format::F16, Format::Q4_0}) {
    const ModelFile file = sliced(format);
    const TinyModel cut(file);
    const TinyModel whole(uncuttable(file));
    EXPECT_EQ(cut.model().shape().mixture.experts, kSlices);
    EXPECT_EQ(whole.model().shape().mixture.experts, 1);
    expect_within({1e-4, 1e-5}, prefill_logits(*cut.open(), kTokens, kVocabulary),
                  prefill_logits(*whole.open(), kTokens, kVocabulary));
  }
}

TEST(Slices, GiveTheSameBitsFromRamAndFromTheMappedFile) {
  const TinyModel model(sliced(Format::Q4_K, 2));
  const uint64_t needed = cpu::make_plan(model.model(), {.context = 64}, 2, UINT64_MAX).total_bytes();
  const auto mapped = model.open({.context = 64, .ram_bytes = needed - 1}, 1);
  EXPECT_TRUE(mapped->reads_experts_from_file());
  EXPECT_TRUE(identical(decode_logits(*mapped, kTokens, kVocabulary, 3),
                        prefill_logits(*model.open(), kTokens, kVocabulary)));
}

// In F32 a down matrix is read in more than one band of rows.
TEST(Slices, AreReadFromTheDiskInAnyOrder) {
  const ModelFile file = sliced(Format::F32, 2);
  const TinyModel model(file);
  const ExpertLayout& layout = model.model().experts().front().layout;
  const std::vector<backend::ExpertId> wanted{5, 1, 3};
  std::vector<uint8_t> memory(wanted.size() * layout.bytes);
  std::vector<backend::ExpertRead> reads;
  reads.reserve(wanted.size());
  for (const backend::ExpertId id : wanted) reads.push_back({id, &memory[reads.size() * layout.bytes]});
  backend::ExpertFile(model.model()).read(reads);

  for (const auto& [id, start] : reads) {
    const auto stored = [&, layer = id / kSlices](const char* name) {
      return file.tensors.at(fmt::format("blk.{}.ffn_{}.weight", layer, name)).bytes.data();
    };
    const auto [gate, up, down] = layout.at(start);
    const size_t slice = id % kSlices;
    EXPECT_EQ(memcmp(gate.data, stored("gate") + slice * gate.bytes(), gate.bytes()), 0);
    EXPECT_EQ(memcmp(up.data, stored("up") + slice * up.bytes(), up.bytes()), 0);
    for (size_t row = 0; row < kWidth; ++row) {
      ASSERT_EQ(memcmp(down.row(row), stored("down") + (row * kSlices + slice) * down.row_bytes(),
                       down.row_bytes()),
                0);
    }
  }
}

}  // namespace
}  // namespace strata::test
