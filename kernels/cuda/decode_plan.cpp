#include "kernels/cuda/decode_plan.h"

#include <algorithm>
#include <cstdint>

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

// The time that a block takes for a segment, in that of reading a byte. Formats whose values are looked up
// take longer to unpack than to read.
int segment_time(Format format) {
  const Segment segment = Segment::of(format);
  if (codebook_of(format).bytes > 0) return segment.values * 4 / 3;
  const bool has_levels = format == Format::IQ4_NL || format == Format::IQ4_XS || format == Format::MXFP4;
  return has_levels ? segment.values : segment.bytes();
}

int64_t strip_time(const Matrix& matrix) {
  return int64_t{kStripRows} * Segment::of(matrix.format).in_row(matrix) * segment_time(matrix.format);
}

MatvecPlan plan_for_vectors(const LaunchContext& card, std::span<const Matrix> matrices, int rows,
                            int vectors) {
  int64_t time = 0;
  for (const Matrix& matrix : matrices) time += ceil_div(matrix.rows, kStripRows) * strip_time(matrix);
  // One wave of blocks that all take about as long, unless their sums would take too much room.
  const int wave = matvec_blocks_at_once(vectors) * card.multiprocessors / ceil_div(rows, vectors);
  const int64_t block_time = ceil_div(time, std::max<int64_t>(1, wave - std::ssize(matrices)));

  MatvecPlan plan{.vectors = vectors};
  for (const Matrix& matrix : matrices) {
    MatvecPart& part = plan.parts[plan.part_count++];
    part.segment = Segment::of(matrix.format);
    part.row_segments = part.segment.in_row(matrix);
    const int strip_segments = kStripRows * part.row_segments;
    const int64_t wanted = ceil_div(block_time, strip_time(matrix));
    const int most = kMostBlockSums / std::max(2, vectors) / strip_segments;
    part.block_strips = std::max(1, static_cast<int>(std::min<int64_t>(wanted, most)));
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

// What a multiprocessor spends besides its tiles, in units of its time for one.
struct Overheads {
  int block;
  int round;  // of tiles, waiting for memory
  int wave;   // of blocks, waiting for the vectors and for the other blocks
  int tail;   // for each round of the last blocks, which leave most of the card idle
};

// On an H100, a step of Flash takes 4% longer with 6 for a block or 2 for a round. A wave hardly matters.
constexpr Overheads kForOneVector{.block = 2, .round = 6, .wave = 14, .tail = 0};
// Fitted to the times of many grids for several models, on an H100 and in the desktop profile.
constexpr Overheads kForSeveralVectors{.block = 5, .round = 12, .wave = 28, .tail = 10};

// The time of the busiest multiprocessor, summed over the numbers of experts that there may be.
int64_t estimate(const LaunchContext& card, const ExpertPlan& plan, ExpertCount experts, int rounds) {
  const Overheads& overheads = plan.vectors == 1 ? kForOneVector : kForSeveralVectors;
  const int at_once = std::min(blocks_that_fit(card, plan.shared_bytes()), kExpertWarps / plan.warps);
  int64_t time = 0;
  for (int count = experts.fewest; count <= experts.most; ++count) {
    const int blocks = ceil_div(plan.blocks * count, card.multiprocessors);
    time += blocks * (plan.warps * rounds + overheads.block) +
            ceil_div(blocks, at_once) * (rounds * overheads.round + overheads.wave) + rounds * overheads.tail;
  }
  return time;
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
  for (int vectors = ceil_div(rows, ceil_div(rows, kVectorsAtOnce));; vectors = ceil_div(vectors, 2)) {
    const MatvecPlan plan = plan_for_vectors(card, matrices, rows, vectors);
    if (vectors == 1 ||
        (plan.shared_bytes <= card.block_shared_bytes && blocks_that_fit(card, plan.shared_bytes) > 1))
      return plan;
  }
}

ExpertPlan plan_experts(const LaunchContext& card, const Expert& routed, const Matrix& shared_down,
                        ExpertCount experts, int rows) {
  const Matrix matrices[] = {routed.gate, routed.up, routed.down, shared_down};
  ExpertPlan plan = lay_out(matrices, rows > 1 ? kVectorsAtOnce : 1, kWarpRows);
  for (int tile_rows = kWarpRows; plan.shared_bytes() > card.block_shared_bytes && tile_rows > 0;
       tile_rows /= 2)
    plan = lay_out(matrices, 1, tile_rows);

  if (!shared_down.empty()) experts = {experts.fewest + 1, experts.most + 1};
  const int tiles = plan.tilings[ExpertPlan::gate].tiles + plan.tilings[ExpertPlan::up].tiles;
  ExpertPlan trial = plan;
  int64_t least = INT64_MAX;
  for (; trial.warps <= kExpertWarps / 2 && trial.shared_bytes() <= card.block_shared_bytes; ++trial.warps) {
    constexpr int kRoundsTried = 8;
    const int fewest_rounds = ceil_div(tiles, trial.warps * card.multiprocessors);
    for (int rounds = fewest_rounds; rounds < fewest_rounds + kRoundsTried; ++rounds) {
      trial.blocks = ceil_div(tiles, trial.warps * rounds);
      if (const int64_t time = estimate(card, trial, experts, rounds); time < least) {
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
