#include "engine/model/vision/tower_shape.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/model/keys.h"
#include "engine/model/shape.h"

namespace strata::model {
namespace {

// Far above any real tower, and low enough that products of them fit an int.
constexpr int kMostTowerWidth = 1 << 13;
constexpr int kMostInnerWidth = 1 << 16;
constexpr int kMostBlocks = 1 << 8;
constexpr int kMostPatchSide = 64;
constexpr int kMostTableSide = 256;

// An image's tokens. Qwen's processor allows up to kMostTokens, but the time grows with their square.
constexpr int kUsualLeastTokens = 64;
constexpr int kUsualMostTokens = 4096;
constexpr int kMostTokens = 16384;

// Why `mmproj` is no tower for the model, or nothing.
std::optional<std::string> mismatch(const gguf::Files& mmproj, const Shape& model) {
  if (!model.family->images)
    return fmt::format("Strata reads no images with the architecture {}", model.family->name);
  if (const std::string_view name = mmproj.text("general.architecture"); name != "clip")
    return fmt::format("its architecture is '{}', not 'clip'", printable(name));
  const std::string_view projector = mmproj.text(
      mmproj.has("clip.vision.projector_type") ? "clip.vision.projector_type" : "clip.projector_type");
  if (projector != "qwen3vl_merger")
    return fmt::format("its projector is '{}', not 'qwen3vl_merger'", printable(projector));
  if (const int64_t width = mmproj.integer("clip.vision.projection_dim"); width != model.width)
    return fmt::format("its vectors have {} values, not {}", width, model.width);
  return std::nullopt;
}

RotarySections read_sections(const gguf::Files& model, const Shape& shape) {
  Keys keys(model, shape.family->name);
  const char* key = keys.has("rope.mrope_section") && !keys.has("rope.dimension_sections")
                        ? "rope.mrope_section"
                        : "rope.dimension_sections";
  const std::vector<int64_t> sections = keys.list(key);
  const auto is_sound = [&](int64_t pairs) { return pairs >= 0 && pairs <= shape.attention.rope.size; };
  keys.require(sections.size() >= 3 && std::ranges::all_of(sections, is_sound), key,
               "does not divide the rotated pairs among three axes");
  return {static_cast<int>(sections[1]), static_cast<int>(sections[2])};
}

std::array<float, image::kChannels> read_by_channel(Keys& keys, std::string_view key, double least) {
  const std::vector<double> values = keys.numbers(key);
  const auto is_sound = [&](double value) { return value >= least && value <= 1; };
  keys.require(values.size() == image::kChannels && std::ranges::all_of(values, is_sound), key,
               fmt::format("must be three numbers from {:g} to 1", least));
  return {static_cast<float>(values[0]), static_cast<float>(values[1]), static_cast<float>(values[2])};
}

image::SizeLimits read_limits(Keys& keys, int token_side) {
  const int area = token_side * token_side;
  const int most = keys.count_or("vision.image_max_pixels", kMostTokens * area, kUsualMostTokens * area);
  const int least = keys.count_or("vision.image_min_pixels", most, std::min(most, kUsualLeastTokens * area));
  return {.token_side = token_side, .least_pixels = least, .most_pixels = most};
}

}  // namespace

// A picture that grows has each side rounded up, and one that shrinks keeps at least a token's height.
int TowerShape::most_tokens() const {
  const auto tokens = [&](int64_t pixels) {
    return static_cast<double>(pixels) / limits.token_side / limits.token_side;
  };
  const double least = tokens(limits.least_pixels);
  const double most = tokens(limits.most_pixels);
  const double ratio = image::kMostAspectRatio;
  const double grown = (std::sqrt(least * ratio) + 1) * (std::sqrt(least / ratio) + 1);
  return static_cast<int>(std::max({most, std::sqrt(most * ratio), grown}));
}

TowerShape read_tower_shape(const gguf::Files& mmproj, const gguf::Files& model) {
  const Shape language = read_shape(model);
  if (const auto cause = mismatch(mmproj, language)) {
    throw Error("{} is no vision tower for {}: {}; set mmproj to this model's mmproj-*.gguf, or to off",
                mmproj.path().string(), model.path().filename().string(), *cause);
  }
  Keys keys(mmproj, "clip");
  TowerShape shape{.blocks = keys.count("vision.block_count", kMostBlocks),
                   .width = keys.count("vision.embedding_length", kMostTowerWidth),
                   .heads = keys.count("vision.attention.head_count", kMostTowerWidth),
                   .inner_width = keys.count("vision.feed_forward_length", kMostInnerWidth),
                   .output_width = language.width,
                   .patch_side = keys.count("vision.patch_size", kMostPatchSide),
                   .epsilon = static_cast<float>(keys.positive("vision.attention.layer_norm_epsilon")),
                   .mean = read_by_channel(keys, "vision.image_mean", 0),
                   .deviation = read_by_channel(keys, "vision.image_std", 0.001),
                   .sections = read_sections(model, language)};
  keys.require(shape.width % kGroupValues == 0, "vision.embedding_length", "must be a multiple of 32");
  keys.require(shape.width % (4 * shape.heads) == 0 && shape.head_size() <= kMostTowerHeadSize,
               "vision.attention.head_count", "must give heads of a multiple of 4 values, up to 128");
  keys.require(shape.patch_values() % kGroupValues == 0, "vision.patch_size", "must be a multiple of 8");
  shape.table_side = keys.within("vision.image_size", shape.patch_side, kMostTableSide * shape.patch_side) /
                     shape.patch_side;
  shape.limits = read_limits(keys, kMergeSide * shape.patch_side);

  keys.require(keys.count_or("vision.spatial_merge_size", kMostPatchSide, kMergeSide) == kMergeSide,
               "vision.spatial_merge_size", "is not 2, which Strata does not support");
  keys.require(keys.flag_or("use_gelu", false), "use_gelu", "is not set, but Strata's tower has only GELU");
  keys.require(!keys.flag_or("vision.is_deepstack_layers", false), "vision.is_deepstack_layers",
               "marks a layer, but Strata does not support deepstack");
  return shape;
}

}  // namespace strata::model
