#include "engine/model/vision/patches.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace strata::model {
namespace {

constexpr double kRopeBase = 10000;

// The table is stretched so that its corners meet the picture's.
std::array<Patches::TableTap, 2> taps_along(int index, int count, int table_side) {
  const double place = static_cast<double>(index) * (table_side - 1) / (count - 1);
  const int before = static_cast<int>(place);
  const auto fraction = static_cast<float>(place - before);
  return {{{before, 1 - fraction}, {std::min(before + 1, table_side - 1), fraction}}};
}

}  // namespace

Patches::Patches(const TowerShape& shape, std::shared_ptr<const image::Pixels> pixels)
    : shape_(shape),
      pixels_(std::move(pixels)),
      rows_(pixels_->size().height / shape.patch_side),
      columns_(pixels_->size().width / shape.patch_side) {
  assert(count() > 0 && rows_ % kMergeSide == 0 && columns_ % kMergeSide == 0);
  const int axis_pairs = shape.head_size() / 4;
  for (int pair = 0; pair < axis_pairs; ++pair)
    frequencies_[pair] = std::pow(kRopeBase, -static_cast<double>(pair) / axis_pairs);
}

Patches::Place Patches::place_of(int patch) const {
  const int token = patch / kTokenPatches;
  const int within = patch % kTokenPatches;
  const int token_columns = columns_ / kMergeSide;
  return {token / token_columns * kMergeSide + within / kMergeSide,
          token % token_columns * kMergeSide + within % kMergeSide};
}

void Patches::read(int patch, float* values) const {
  const auto [row, column] = place_of(patch);
  const int side = shape_.patch_side;
  for (int channel = 0; channel < image::kChannels; ++channel) {
    for (int y = row * side; y < (row + 1) * side; ++y) {
      for (int x = column * side; x < (column + 1) * side; ++x) {
        const float share = static_cast<float>(pixels_->row(y)[x * image::kChannels + channel]) / 255;
        *values++ = (share - shape_.mean[channel]) / shape_.deviation[channel];
      }
    }
  }
}

std::array<Patches::TableTap, 4> Patches::table_taps(int patch) const {
  const auto [row, column] = place_of(patch);
  std::array<TableTap, 4> taps{};
  auto* tap = taps.begin();
  for (const TableTap y : taps_along(row, rows_, shape_.table_side)) {
    for (const TableTap x : taps_along(column, columns_, shape_.table_side))
      *tap++ = {y.row * shape_.table_side + x.row, y.weight * x.weight};
  }
  return taps;
}

double Patches::angle(int patch, int pair) const {
  const auto [row, column] = place_of(patch);
  const int axis_pairs = shape_.head_size() / 4;
  return (pair < axis_pairs ? row : column) * frequencies_[pair % axis_pairs];
}

}  // namespace strata::model
