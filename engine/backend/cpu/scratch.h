// The memory that a step works in. Vectors have one entry for each row unless they say otherwise.
#pragma once

#include "engine/backend/cpu/sequence.h"
#include "engine/backend/workers/expert_runner.h"
#include "engine/model/ngrams.h"

namespace strata::cpu {

struct PassLimits {
  int rows = 0;
  int context = 0;
  int threads = 0;
};

// The most matrices that multiply one input.
inline constexpr int kMostProjections = 5;

// A row's use of an expert.
struct ExpertChoice {
  int expert = 0;
  int row = 0;
  int place = 0;  // in the router's order
  float weight = 1;
};

struct Scratch {
  Scratch(const model::Model& model, const PassLimits& limits, Arena& arena);

  Vectors residual;
  Vectors input;
  Vectors result;
  Vectors stream_weights;  // how much of the result each stream gets

  Table<Stripe> quantized;        // cut to the width of each input
  Table<MatvecOperand> products;  // by projection

  struct {
    Vectors normed;
    Vectors low_rank;
    Vectors gates;
  } streams;

  struct {
    Table<uint8_t> stored;
    Vectors embedding;
    Vectors keys;
    Vectors gated;
  } ngrams;

  struct {
    DeltaUpdates updates;
    Vectors gates;
    Vectors output;
    Vectors draft_state;  // by thread: a copy of one head's, for drafts to change
  } deltanet;

  struct {
    Vectors queries;
    Vectors keys;
    Vectors values;
    Vectors output;
    Vectors page;  // by thread: int8 keys or values, decoded
  } attention;

  struct {
    Vectors queries;
    Vectors keys;
    Table<int> chosen;      // blocks, in rising order
    Table<uint64_t> ranks;  // by thread
  } indexer;

  struct {
    Vectors scores;
    Vectors shared_score;
    Table<uint64_t> ranks;  // by thread
    Table<ExpertChoice> routes;
    Table<ExpertChoice> by_expert;  // the same, sorted
    Vectors outputs;                // by row, then by place; the shared expert's comes last
    Vectors other_input;            // the router's or the shared expert's, where they have their own
  } mixture;

  struct {
    Vectors states;  // of the position before the row's
    Vectors pairs;   // by row, then by stream: the token and the state, side by side
  } draft;

  Vectors logits;  // kMaxWindow
};

}  // namespace strata::cpu
