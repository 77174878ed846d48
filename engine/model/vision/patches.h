// A picture as a vision tower reads it: the four patches of each token together, and the tokens row by row.
#pragma once

#include <array>
#include <memory>

#include "engine/image/pixels.h"
#include "engine/model/vision/tower_shape.h"

namespace strata::model {

class Patches {
 public:
  struct TableTap {
    int row;
    float weight;
  };

  // The picture's sides are whole tokens. `shape` must outlive this.
  Patches(const TowerShape& shape, std::shared_ptr<const image::Pixels> pixels);

  [[nodiscard]] int count() const { return rows_ * columns_; }
  // Writes TowerShape::patch_values() values: by channel, then y, then x.
  void read(int patch, float* values) const;
  // The rows of the position table whose weighted sum is the patch's position embedding.
  [[nodiscard]] std::array<TableTap, 4> table_taps(int patch) const;
  // In radians, by which a head's value `pair` turns together with the one half a head later.
  [[nodiscard]] double angle(int patch, int pair) const;

 private:
  struct Place {
    int row;
    int column;
  };

  [[nodiscard]] Place place_of(int patch) const;

  const TowerShape& shape_;
  std::shared_ptr<const image::Pixels> pixels_;
  int rows_;
  int columns_;
  std::array<double, kMostTowerHeadSize / 4> frequencies_{};
};

}  // namespace strata::model
