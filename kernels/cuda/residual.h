// The residual streams: how they start, what is added to them, and how a layer reads them.
#pragma once

#include "kernels/cuda/quantized.h"
#include "kernels/formats/format.h"

namespace strata::cuda {

// Arrays of this shape are [rows][streams][width], and `width` is a multiple of 32.
struct Streams {
  int rows = 0;
  int streams = 0;
  int width = 0;
};

// The vectors of those rows that are in an image.
struct ImageRows {
  const RowInfo* info = nullptr;
  const float* vectors = nullptr;  // [rows][width], mapped; null without any
};

// Every stream of output row r becomes `scale` times row r of `rows`, which may be mapped, or its image's
// vector.
void dequantize_rows(const LaunchContext& context, const Matrix& rows, int streams, float* output,
                     float scale = 1, ImageRows images = {});

// What a layer adds to stream i of a row:
//
//   scale * 2 sigmoid(stream_gates[i] / streams) * (bias + sum over k, in order, of weights[k] * values[k])
struct ResidualUpdate {
  const float* values = nullptr;   // [rows][count][width]; null adds nothing
  const float* weights = nullptr;  // [rows][count]; null means one value, weighing 1
  int count = 1;
  const float* stream_gates = nullptr;  // [rows][streams]; null leaves their factor out
  float scale = 1;
  const float* bias = nullptr;         // [width]; may be null
  const float* layer_scale = nullptr;  // one factor for the residual afterwards; may be null
};

// residual += update, then output = each stream's RMS norm, scaled by its part of `norm`. `output` may be
// `residual`.
void add_and_normalize(const LaunchContext& context, Streams shape, float* residual,
                       const ResidualUpdate& update, const float* norm, float epsilon, const Operand& output);

// The same update, with its weighted sum done already, in `sums` [rows][width]. Otherwise every stream would
// do it again.
ResidualUpdate add_up(const LaunchContext& context, Streams shape, ResidualUpdate update, float* sums);

// RMS norms of an update's parts. The first two are null, or else its last value is the shared expert's:
//
//   whole(routed(weighted sum of the other values) + shared(last value))
struct ResultNorms {
  const float* routed = nullptr;
  const float* shared = nullptr;
  const float* whole = nullptr;
};

// Like add_up, with those norms. The update has no bias.
ResidualUpdate add_up_normed(const LaunchContext& context, Streams shape, ResidualUpdate update,
                             const ResultNorms& norms, float epsilon, float* sums);

// output[rows][width] = the mean over the streams of sigmoid(gates) * normed
void mix_streams(const LaunchContext& context, Streams shape, const float* normed, const float* gates,
                 const Operand& output);

// output[rows][2 * width] = `tokens` [rows][width], and then one stream of `states`
void join_stream(const LaunchContext& context, Streams shape, int stream, const float* tokens,
                 const float* states, const Operand& output);

// With g = keys . queries / sqrt(width) for each stream, and `values` [rows][width]:
//
//   keys = sigmoid(sign(g) sqrt(max(|g|, 1e-6))) * values;   residual += keys
void gate_ngrams(const LaunchContext& context, Streams shape, float* keys, const float* queries,
                 const float* values, float* residual);

}  // namespace strata::cuda
