// The vision tower, and the rows of images, on the GPU.
#include "tests/gpu/written_model.h"
#include "tests/support/image_cases.h"

namespace strata::test {
namespace {

class GpuImages : public GpuTestWith<const char*> {
 protected:
  const WrittenModel model_{load_reference(GetParam()).model};
  const std::shared_ptr<const model::Tower> tower_ = reference_tower(model_.model().files());
};
INSTANTIATE_TEST_SUITE_P(, GpuImages, testing::ValuesIn(kSeeingArchitectures), kNamed);

TEST_P(GpuImages, MatchTransformers) {
  expect_transformers_logits(*model_.on_gpu({.tower = tower_}), *tower_, GetParam(), kF16ActivationLimit);
}

TEST_P(GpuImages, KeepTheirBitsThroughCopiesAndDrafts) {
  const auto backend = model_.on_gpu({.placement = {.expert_cache = {.slots = 3}}, .tower = tower_});
  const auto prompt = reference_prompt(*backend, *tower_, GetParam());
  expect_resumption_among_images(*backend, prompt);
  expect_drafts_after_images(*backend, prompt);
}

using GpuTower = GpuTest;

TEST_F(GpuTower, HandsItsVectorsToTheDraftLayer) {
  const WrittenModel model(
      ModelSpec{.architecture = "qwen35moe", .width = kImageCaseWidth, .draft_layer = true, .images = true});
  expect_image_vectors_in_the_draft_layer(*model.on_gpu({.tower = reference_tower(model.model().files())}),
                                          model.model());
}

TEST_F(GpuTower, AgreesWithTheCpuOnMorePatchesThanATile) {
  const WrittenModel model(ModelSpec{.images = true});
  const backend::BackendOptions options{.tower = reference_tower(model.model().files())};
  const auto vectors = [](backend::Backend& backend) {
    image::Pixels pixels({41 * 32, 27 * 32});
    Random random(1);
    for (uint8_t& byte : pixels.bytes()) byte = random.below(256);
    return encode(backend, std::move(pixels));
  };
  expect_within(kF16ActivationLimit, vectors(*model.on_gpu(options)), vectors(*model.on_cpu(options)));
}

}  // namespace
}  // namespace strata::test
