#include <gmock/gmock.h>

#include "tests/support/image_cases.h"
#include "tests/unit/cpu/cpu_model.h"

namespace strata::test {
namespace {

using namespace backend;
using namespace model;

class Images : public testing::TestWithParam<const char*> {
 protected:
  const gguf::Files files_{load_reference(GetParam()).model};
  const std::shared_ptr<const Tower> tower_ = reference_tower(files_);
  const std::unique_ptr<Backend> backend_ =
      cpu::open_cpu_backend(Model(files_), {.tower = tower_}, plan_with_workers(0));
};
INSTANTIATE_TEST_SUITE_P(, Images, testing::ValuesIn(kSeeingArchitectures), kNamed);

TEST_P(Images, MatchTransformers) {
  expect_transformers_logits(*backend_, *tower_, GetParam(), kF16CacheLimit);
}

TEST_P(Images, ResumeFromACopyWithTheSameBits) {
  expect_resumption_among_images(*backend_, reference_prompt(*backend_, *tower_, GetParam()));
}

TEST_P(Images, LeaveDraftsTheSameBits) {
  expect_drafts_after_images(*backend_, reference_prompt(*backend_, *tower_, GetParam()));
}

TEST(ImageVectors, ReachTheDraftLayer) {
  const TinyModel model({.architecture = "qwen35moe", .width = kImageCaseWidth, .draft_layer = true});
  expect_image_vectors_in_the_draft_layer(*model.open(), model.model());
}

// Its patches fill neither their last strip nor their last tile.
TEST(Tower, GivesTheSameBitsForAnyWorkersAndInstructionSet) {
  const TinyModel model({.images = true});
  const BackendOptions options{.tower = reference_tower(model.model().files())};
  const auto vectors = [&](int workers, cpu::Isa isa) {
    image::Pixels pixels({9 * 32, 5 * 32});
    Random random(1);
    for (uint8_t& byte : pixels.bytes()) byte = random.below(256);
    return encode(*model.open(options, workers, isa), std::move(pixels));
  };
  const std::vector<float> expected = vectors(0, cpu::Isa::scalar);
  ASSERT_EQ(difference(expected, expected).largest, 0) << "a value is not finite";
  for (const cpu::Isa isa : cpu::kAllIsas) {
    if (!cpu::is_supported(isa)) continue;
    EXPECT_TRUE(identical(vectors(3, isa), expected)) << cpu::isa_name(isa);
  }
}

TEST(Tower, KnowsTheMostTokensOfAnyImage) {
  for (const image::SizeLimits limits :
       {image::SizeLimits{32, 65536, 4194304}, {32, 65536, 65536}, {32, 1, 1024}}) {
    const TowerShape shape{.limits = limits};
    for (int width = 1; width < 400; ++width) {
      for (int height = width; height <= 200 * width; height += 1 + height / 50)
        ASSERT_LE(image::fitted_size({width, height}, limits).area(), shape.most_tokens() * 1024);
    }
  }
}

TEST(RotaryPositions, LagBehindTheIndexAfterAnImage) {
  const ImageSpan images[] = {{2, 2, 3}, {10, 4, 1}};
  EXPECT_EQ(rotary_position(images, 1), (RotaryPosition{1, 1, 1}));
  EXPECT_EQ(rotary_position(images, 2), (RotaryPosition{2, 2, 2}));
  EXPECT_EQ(rotary_position(images, 7), (RotaryPosition{2, 3, 4}));
  EXPECT_EQ(rotary_position(images, 8), (RotaryPosition{5, 5, 5}));
  EXPECT_EQ(rotary_position(images, 13), (RotaryPosition{7, 10, 7}));
  EXPECT_EQ(rotary_position(images, 14), (RotaryPosition{11, 11, 11}));
}

}  // namespace
}  // namespace strata::test
