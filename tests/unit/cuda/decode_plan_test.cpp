// The decode kernels' plans on the cards that people have, for the matrices of real models.
#include "kernels/cuda/decode_plan.h"

#include <gtest/gtest.h>

#include <vector>

namespace strata::cuda {
namespace {

struct Card {
  const char* name;
  int multiprocessors;
  int shared_kib;
  int most_warps;  // on a multiprocessor
};

class DecodePlan : public testing::TestWithParam<Card> {
 protected:
  const LaunchContext card_{
      .multiprocessors = GetParam().multiprocessors,
      .multiprocessor_shared_bytes = GetParam().shared_kib * 1024,
      .block_shared_bytes = GetParam().shared_kib == 64 ? kBlockSharedBytes : kLargerBlockSharedBytes};
};

INSTANTIATE_TEST_SUITE_P(, DecodePlan,
                         testing::Values(Card{"Rtx2060", 30, 64, 32}, Card{"Rtx2080Ti", 68, 64, 32},
                                         Card{"Rtx3060", 28, 100, 48}, Card{"Rtx3090", 82, 100, 48},
                                         Card{"Rtx4060Ti", 34, 100, 48}, Card{"Rtx4090", 128, 100, 48},
                                         Card{"Rtx5070", 48, 100, 48}, Card{"Rtx5090", 170, 100, 48}),
                         [](const auto& card) { return std::string(card.param.name); });

Expert expert_of(Format gate, Format down, int width, int inner) {
  static constexpr uint8_t kData = 0;
  return {{&kData, gate, width, inner}, {&kData, gate, width, inner}, {&kData, down, inner, width}};
}

TEST_P(DecodePlan, CoversEveryRowOfAMixerAndFillsTheCard) {
  for (const Format format : kAllFormats) {
    const Matrix matrices[] = {{nullptr, format, 2560, 10240},
                               {nullptr, Format::Q8_0, 2560, 6144},
                               {nullptr, Format::F32, 2560, 48}};
    for (int rows = 1; rows <= kMaxWindow; ++rows) {
      const MatvecPlan plan = plan_matvec(card_, matrices, rows);
      EXPECT_LE(plan.shared_bytes, card_.block_shared_bytes);
      EXPECT_GE(blocks_that_fit(card_, plan.shared_bytes), 2);
      EXPECT_GE(plan.blocks * ceil_div(rows, plan.vectors), card_.multiprocessors);
      for (int i = 0; i < plan.part_count; ++i) {
        const int blocks = (i + 1 < plan.part_count ? plan.parts[i + 1].first_block : plan.blocks) -
                           plan.parts[i].first_block;
        EXPECT_EQ(blocks, ceil_div(matrices[i].rows, kStripRows * plan.parts[i].block_strips));
      }
    }
  }
}

TEST_P(DecodePlan, DividesAWindowEvenlyAmongTheFewestPasses) {
  const Matrix matrix{nullptr, Format::Q4_K, 2048, 4096};
  std::vector<int> vectors;
  for (int rows = 1; rows <= kMaxWindow; ++rows)
    vectors.push_back(plan_matvec(card_, {&matrix, 1}, rows).vectors);
  EXPECT_EQ(vectors, (std::vector{1, 2, 3, 4, 3, 3, 4, 4}));
}

TEST_P(DecodePlan, GivesABlockFewerRowsOfAFormatThatIsSlowToUnpack) {
  const Matrix matrices[] = {{nullptr, Format::IQ3_S, 2560, 4096}, {nullptr, Format::Q4_K, 2560, 4096}};
  ASSERT_LT(matrices[0].row_bytes(), matrices[1].row_bytes());
  const MatvecPlan plan = plan_matvec(card_, matrices, 1);
  EXPECT_LT(plan.parts[0].block_strips, plan.parts[1].block_strips);
}

// An expert's blocks wait for each other, so a plan that the card cannot hold at once would never end.
TEST_P(DecodePlan, FitsAllOfAnExpertsBlocksAtOnceAndKeepsTheMultiprocessorsBusy) {
  const std::pair<Expert, int> layers[] = {{expert_of(Format::IQ3_XXS, Format::IQ4_NL, 2560, 640), 10},
                                           {expert_of(Format::Q4_K, Format::Q5_K, 2048, 512), 8},
                                           {expert_of(Format::MXFP4, Format::MXFP4, 2880, 2880), 4},
                                           {expert_of(Format::Q4_K, Format::Q6_K, 5120, 1024), 17}};
  for (const auto& [expert, used] : layers) {
    for (int rows = 1; rows <= kMaxWindow; ++rows) {
      const ExpertPlan plan =
          plan_experts(card_, expert, {}, ExpertCount::of_window(rows * used, rows), rows);
      EXPECT_LE(plan.shared_bytes(), card_.block_shared_bytes);
      const int warps = std::min(GetParam().most_warps, kExpertWarps);
      const int at_once = std::min(blocks_that_fit(card_, plan.shared_bytes()), warps / plan.warps);
      EXPECT_LE(plan.blocks, at_once * card_.multiprocessors);
      EXPECT_GE(at_once * plan.warps, 3);
      EXPECT_GE(2 * plan.blocks * rows * used, card_.multiprocessors);
      for (const auto& [i, matrix] :
           {std::pair{ExpertPlan::gate, expert.gate}, {ExpertPlan::down, expert.down}}) {
        const Tiling& tiling = plan.tilings[i];
        EXPECT_GE(tiling.tiles * tiling.tile_rows, matrix.rows);
        EXPECT_LE(tiling.tile_rows * tiling.row_bytes + kLineBytes, plan.tile_bytes);
      }
    }
  }
}

TEST_P(DecodePlan, KeepsTheMultiprocessorsBusyWhenAWindowsRowsShareTheirExperts) {
  const Expert expert = expert_of(Format::IQ3_XXS, Format::IQ4_NL, 2560, 640);
  for (int rows = 2; rows <= kMaxWindow; ++rows) {
    const ExpertCount experts = ExpertCount::of_window(rows * 10, rows);
    EXPECT_GE(plan_experts(card_, expert, {}, experts, rows).blocks * experts.fewest,
              card_.multiprocessors * 3 / 4);
  }
}

}  // namespace
}  // namespace strata::cuda
