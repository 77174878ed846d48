// A vision tower's dimensions, read from its mmproj file and checked, so that no kernel has to.
#pragma once

#include <array>

#include "engine/image/resample.h"
#include "engine/model/gguf/gguf.h"
#include "kernels/rotary.h"

namespace strata::model {

// A token is made of a square of so many patches a side.
inline constexpr int kMergeSide = 2;
inline constexpr int kTokenPatches = kMergeSide * kMergeSide;
inline constexpr int kMostTowerHeadSize = 128;

struct TowerShape {
  int blocks = 0;
  int width = 0;  // a multiple of 32
  int heads = 0;
  int inner_width = 0;   // of the feed-forward networks, as the file has it
  int output_width = 0;  // the language model's
  int patch_side = 0;    // in pixels
  int table_side = 0;    // of the square of position embeddings
  float epsilon = 0;
  std::array<float, image::kChannels> mean{};  // of a byte over 255
  std::array<float, image::kChannels> deviation{};
  image::SizeLimits limits;
  RotarySections sections;  // the language model's

  [[nodiscard]] int head_size() const { return width / heads; }  // a multiple of 4
  // With the zeros that suit it to any kernel.
  [[nodiscard]] int padded_inner_width() const { return round_up(inner_width, 128); }
  [[nodiscard]] int patch_values() const { return image::kChannels * patch_side * patch_side; }
  // No image within the limits has more.
  [[nodiscard]] int most_tokens() const;
};

// Throws an Error unless `mmproj` is a tower that Strata can run, and made for `model`.
TowerShape read_tower_shape(const gguf::Files& mmproj, const gguf::Files& model);

}  // namespace strata::model
