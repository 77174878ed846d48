// Chooses the grids and tiles of the decode kernels from a card's properties. No choice changes a bit.
#pragma once

#include <span>

#include "kernels/cuda/launch_context.h"
#include "kernels/formats/interleaved.h"
#include "kernels/shapes.h"

namespace strata::cuda {

// The vectors that one unpacking of the weights serves. A wider window takes further passes. It is a
// row and the default three drafts.
inline constexpr int kVectorsAtOnce = 4;

inline constexpr int kLineBytes = 128;

// The blocks with that much shared memory that a multiprocessor has room for.
int blocks_that_fit(const LaunchContext& card, int shared_bytes);

// Whether the kernels can take rows of this length on every card.
bool decode_supports(const Matrix& matrix);

// The dense matrices: matvec.cu.

inline constexpr int kMostProjections = 5;
inline constexpr int kMatvecThreads = 256;  // It is not tuned.

// As many as the registers allow.
constexpr int matvec_blocks_at_once(int vectors) { return vectors == 1 ? 3 : 2; }

// A block takes some strips of one matrix. Its shared memory holds the codebook, the vectors, and then a sum
// for each vector and segment.
struct MatvecPart {
  Segment segment;
  int row_segments;
  int first_block;
  int block_strips;
  int vectors_offset;
  int vectors_pitch;  // from one segment's columns to the next's
  int sums_offset;
};

struct MatvecPlan {
  MatvecPart parts[kMostProjections];  // as the matrices
  int part_count;
  int vectors;  // that a block takes
  int blocks;   // for each so many rows of the window
  int shared_bytes;
};

// No matrix is empty.
MatvecPlan plan_matvec(const LaunchContext& card, std::span<const Matrix> matrices, int rows);

// The experts: experts.cu.

inline constexpr int kWarpRows = 4;  // eight threads to a row, for the lanes of kernels/exact.h

// Eight groups of a vector, which is what a row's lanes take at a time: 32 codes, a scale and two sums each.
inline constexpr int kStripeBytes = 8 * 40;

// On a multiprocessor; a block has up to half of them. With the 64 registers that 32 warps would leave a
// thread, a step of 35B takes 2% longer, on an H100 and in the desktop profile.
inline constexpr int kExpertWarps = 24;

// A warp takes a matrix one tile of whole rows at a time.
struct Tiling {
  int tile_rows;
  int tiles;
  int row_bytes;
  int codebook_offset;
};

// Shared memory holds the codebooks, the vectors, their places in the window, and then a tile for each warp.
struct ExpertPlan {
  enum Index { gate, up, down, shared_down, count };

  Tiling tilings[count];
  int vectors;  // that a pass over an expert serves
  int warps;
  int blocks;  // for each expert. They wait for each other, so the card must hold them all at once
  int vectors_offset;
  int places_offset;
  int tiles_offset;
  int tile_bytes;

  [[nodiscard]] int shared_bytes() const { return tiles_offset + warps * tile_bytes; }
};

// The routed experts that a launch is likely to have.
struct ExpertCount {
  int fewest;
  int most;

  // Only the GPU learns how many of their choices a window's rows share.
  static ExpertCount of_window(int choices, int rows) { return {rows > 1 ? choices / 2 : choices, choices}; }
};

// Each expert has up to `rows` rows. `shared_down` may be empty.
ExpertPlan plan_experts(const LaunchContext& card, const Expert& routed, const Matrix& shared_down,
                        ExpertCount experts, int rows);

}  // namespace strata::cuda
