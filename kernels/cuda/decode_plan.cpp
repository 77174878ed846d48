#include "kernels/cuda/decode_plan.h"

#include <algorithm>
#include <climits>

namespace strata::cuda {
namespace {

// A block's sums take four bytes for each of these. With half as many, the desktop profile needs a second
// wave of blocks for a mixer, and a step takes 2% longer.
constexpr int kMostBlockSums = 4096;

int vector_pitch(Format format, int vectors) {
  const int values = Segment::of(format).values;
  const int bytes = is_float(format) ? values * 4 : values / kGroupValues * (kStripeBytes / 8);
  return vectors * bytes + 16;  // An odd number of 16-byte pieces, against bank conflicts.
}

MatvecPlan plan_for_vectors(const LaunchContext& card, std::span<const Matrix> matrices, int rows,
                            int vectors) {
  size_t bytes = 0;
  for (const Matrix& matrix : matrices) bytes += interleaved_bytes(matrix);
  // One wave of blocks that all read about as much, unless their sums would take too much room.
  const int wave = matvec_blocks_at_once(vectors) * card.multiprocessors / ceil_div(rows, vectors);
  const size_t block_bytes = ceil_div<size_t>(bytes, std::max<ptrdiff_t>(1, wave - std::ssize(matrices)));

  MatvecPlan plan{.vectors = vectors};
  for (const Matrix& matrix : matrices) {
    MatvecPart& part = plan.parts[plan.part_count++];
    part.segment = Segment::of(matrix.format);
    part.row_segments = part.segment.in_row(matrix);
    const int strip_segments = kStripRows * part.row_segments;
    const auto wanted =
        ceil_div<size_t>(block_bytes, static_cast<size_t>(strip_segments) * part.segment.bytes());
    const int most = kMostBlockSums / std::max(2, vectors) / strip_segments;
    part.block_strips = std::max(1, static_cast<int>(std::min<size_t>(wanted, most)));
    part.first_block = plan.blocks;
    plan.blocks += ceil_div(matrix.rows, kStripRows * part.block_strips);

    part.vectors_offset = codebook_of(matrix.format).bytes;
    part.vectors_pitch = vector_pitch(matrix.format, vectors);
    part.sums_offset = part.vectors_offset + part.row_segments * part.vectors_pitch;
    plan.shared_bytes =
        std::max(plan.shared_bytes, part.sums_offset + 4 * vectors * part.block_strips * strip_segments);
  }
  return plan;
}

// Room for rows that start at any address.
int tile_bytes(const Tiling& tiling) {
  return round_up(tiling.tile_rows * tiling.row_bytes, kLineBytes) + kLineBytes;
}

// All but the grid, with tiles of `tile_rows`.
ExpertPlan lay_out(std::span<const Matrix> matrices, int vectors, int tile_rows) {
  ExpertPlan plan{.vectors = vectors, .warps = 1};
  int stripes = 0;
  for (size_t i = 0; i < matrices.size(); ++i) {
    const Matrix& matrix = matrices[i];
    if (matrix.empty()) continue;
    Tiling& tiling = plan.tilings[i];
    tiling = {tile_rows, ceil_div(matrix.rows, tile_rows), static_cast<int>(matrix.row_bytes())};
    if (i > 0 && matrices[i - 1].format == matrix.format) {
      tiling.codebook_offset = plan.tilings[i - 1].codebook_offset;
    } else {
      tiling.codebook_offset = plan.vectors_offset;
      plan.vectors_offset += codebook_of(matrix.format).bytes;
    }
    if (!is_float(matrix.format)) stripes = std::max(stripes, ceil_div(matrix.columns, 8 * kGroupValues));
    plan.tile_bytes = std::max(plan.tile_bytes, tile_bytes(tiling));
  }
  plan.places_offset = plan.vectors_offset + vectors * stripes * kStripeBytes;
  plan.tiles_offset = round_up(plan.places_offset + vectors * 8, kLineBytes);
  return plan;
}

// The time of the busiest multiprocessor, in units of its time for one tile. Besides that it waits for
// memory in each round of tiles, and for the vectors and the other blocks in each wave of blocks.
int estimate(const LaunchContext& card, const ExpertPlan& plan, int experts, int rounds) {
  // On an H100, a step of Flash takes 4% longer with 2 for the first or 6 for the last. The second hardly
  // matters.
  constexpr int kRoundLatency = 6;
  constexpr int kWaveLatency = 14;
  constexpr int kBlockOverhead = 2;
  const int at_once = std::min(blocks_that_fit(card, plan.shared_bytes()), kExpertWarps / plan.warps);
  const int blocks = ceil_div(plan.blocks * experts, card.multiprocessors);
  return blocks * (plan.warps * rounds + kBlockOverhead) +
         ceil_div(blocks, at_once) * (rounds * kRoundLatency + kWaveLatency);
}

}  // namespace

int blocks_that_fit(const LaunchContext& card, int shared_bytes) {
  constexpr int kReservedBytes = 1024;  // by the driver, for each block
  return std::max(1, card.multiprocessor_shared_bytes / (shared_bytes + kReservedBytes));
}

bool decode_supports(const Matrix& matrix) {
  constexpr LaunchContext kSmallestCard{.multiprocessors = 1};
  // An expert's other two matrices may each have another codebook.
  constexpr int kOtherCodebooks = 2 * codebook_of(Format::IQ1_S).bytes;
  return plan_for_vectors(kSmallestCard, {&matrix, 1}, 1, 1).shared_bytes <= kBlockSharedBytes &&
         lay_out({&matrix, 1}, 1, 1).shared_bytes() + (is_float(matrix.format) ? 0 : kOtherCodebooks) <=
             kBlockSharedBytes;
}

MatvecPlan plan_matvec(const LaunchContext& card, std::span<const Matrix> matrices, int rows) {
  for (int vectors = rows > 2 ? kVectorsAtOnce : rows;; vectors /= 2) {
    const MatvecPlan plan = plan_for_vectors(card, matrices, rows, vectors);
    if (vectors == 1 ||
        (plan.shared_bytes <= card.block_shared_bytes && blocks_that_fit(card, plan.shared_bytes) > 1))
      return plan;
  }
}

ExpertPlan plan_experts(const LaunchContext& card, const Expert& routed, const Matrix& shared_down,
                        int experts, int rows) {
  const Matrix matrices[] = {routed.gate, routed.up, routed.down, shared_down};
  ExpertPlan plan = lay_out(matrices, rows > 1 ? kVectorsAtOnce : 1, kWarpRows);
  for (int tile_rows = kWarpRows; plan.shared_bytes() > card.block_shared_bytes && tile_rows > 0;
       tile_rows /= 2)
    plan = lay_out(matrices, 1, tile_rows);

  const int tiles = plan.tilings[ExpertPlan::gate].tiles + plan.tilings[ExpertPlan::up].tiles;
  ExpertPlan trial = plan;
  int least = INT_MAX;
  for (; trial.warps <= kExpertWarps / 2 && trial.shared_bytes() <= card.block_shared_bytes; ++trial.warps) {
    constexpr int kRoundsTried = 8;
    const int fewest_rounds = ceil_div(tiles, trial.warps * card.multiprocessors);
    for (int rounds = fewest_rounds; rounds < fewest_rounds + kRoundsTried; ++rounds) {
      trial.blocks = ceil_div(tiles, trial.warps * rounds);
      if (const int time = estimate(card, trial, experts + (shared_down.empty() ? 0 : 1), rounds);
          time < least) {
        least = time;
        plan = trial;
      }
    }
  }

  // The rows of down are short, so its tiles take more of them, while every warp still gets as many tiles.
  for (const int i : {ExpertPlan::down, ExpertPlan::shared_down}) {
    if (matrices[i].empty()) continue;
    Tiling& tiling = plan.tilings[i];
    const int steps = ceil_div(tiling.tiles, plan.blocks * plan.warps);
    const int most_steps = (plan.tile_bytes - kLineBytes) / (tiling.tile_rows * tiling.row_bytes);
    tiling.tile_rows *= ceil_div(steps, ceil_div(steps, most_steps));
    tiling.tiles = ceil_div(matrices[i].rows, tiling.tile_rows);
  }
  return plan;
}

}  // namespace strata::cuda
