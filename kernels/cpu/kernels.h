// The CPU's arithmetic, once for each instruction set. All sets give the same bits, and a result never
// depends on which other rows or vectors share the call. No kernel allocates, and any thread may call one.
#pragma once

#include <string_view>

#include "kernels/sampling.h"
#include "kernels/shapes.h"

namespace strata::cpu {

// avx2 includes FMA and F16C. avx512 is F, BW, VL, VNNI, VBMI and GFNI: Ice Lake, Zen 4 and later.
enum class Isa { scalar, avx2, avx512 };

inline constexpr Isa kAllIsas[] = {Isa::scalar, Isa::avx2, Isa::avx512};

bool is_supported(Isa isa);
Isa best_isa();
std::string_view isa_name(Isa isa);

inline constexpr int kStripeValues = exact::kLanes * kGroupValues;

// 256 quantised activations: one group for each lane of exact.h.
//
// The groups lie side by side, so that 64 bits of a register stay with one group from the weights'
// bytes to the lane's sum. The codes come in both of the orders that formats unpack to cheaply.
struct alignas(64) Stripe {
  int8_t consecutive[4][exact::kLanes][8];  // [p][group][i] is the group's value 8p + i
  int8_t interleaved[4][exact::kLanes][8];  // [p][group][i] is the group's value 4i + p
  int32_t sums[exact::kLanes][2];           // of the codes in each half of a group
  float scales[exact::kLanes][2];           // the second is 0
};

STRATA_INLINE constexpr int stripes_for(int values) { return ceil_div(values, kStripeValues); }

// One vector that a matrix multiplies.
struct MatvecOperand {
  const float* values = nullptr;    // read if the matrix is F32, F16 or BF16
  const Stripe* stripes = nullptr;  // the same vector, quantised: read if it has a block format
  float* output = nullptr;          // one value for each row
};

// One token's inputs to one head of a gated DeltaNet. The vectors have `size` values.
struct DeltaStep {
  const float* query;
  const float* key;
  const float* value;
  float decay;
  float rate;
  int size;  // a multiple of 32
};

// A strip is so many vectors side by side, as [value][lane]. No sum then crosses a register, so the vectors
// may have any length.
inline constexpr int kStripLanes = 32;

// Floats that may be read across or down: value (r, c) is data[r * row_step + c * column_step].
struct StridedMatrix {
  const float* data;
  int rows;
  int columns;
  int row_step;
  int column_step;
};

// A softmax for each lane, which takes its scores a few at a time.
struct StripSoftmax {
  float highest[kStripLanes];
  float total[kStripLanes];
};

// Every length of a vector or row is a multiple of 32.
struct Kernels {
  // Fills stripes_for(length) stripes by exact::Quantizer. A value that is not finite makes every
  // product with the vector so too.
  void (*quantize)(const float* values, int length, Stripe* stripes);

  // output[r] = matrix[r] . vector for first <= r < last, as exact.h says, for each of `count` products.
  // Prefetches those rows, fetches each from memory once, and reads nothing outside the matrix.
  void (*multiply)(const Matrix& matrix, int first, int last, const MatvecOperand* products, int count);

  // gate[i] = exact::swiglu(gate[i], up[i]), or another activation. Any length will do.
  void (*activate)(Activation activation, float* gate, const float* up, int length);

  // values[i] = exact::soft_cap(values[i], cap). Any length will do.
  void (*soft_cap)(float* values, float cap, int length);

  // values[i] *= exact::sigmoid(gates[i]). The two may be the same, which gives silu. Any length will do.
  void (*gate_by_sigmoid)(float* values, const float* gates, int length);

  // sum = fma(weights[r], rows[r], sum) for each row of an F16 or F32 matrix in turn.
  void (*add_rows)(const Matrix& rows, const float* weights, float* sum);

  // With S = state[size][size], keys down and values across:
  //   S = decay * S;   S += key (rate * (value - S' key))';   output = S' query
  void (*delta_rule)(const DeltaStep& step, float* state, float* output);

  // sampling::mass of the logit in each sampling::rank. Any count will do.
  void (*masses)(const uint64_t* ranks, int count, float best, float temperature, uint64_t* masses);

  // sums[r] = fma(matrix(r, c), strip[c], sums[r]) for each c in turn, in every lane. Any lengths will do.
  void (*multiply_strip)(const StridedMatrix& matrix, const float* strip, float* sums);

  // Turns a strip of `count` scores into weights, and rescales the strip of `size` sums, which holds values
  // under the earlier weights. Any lengths will do.
  void (*weigh_strip)(float* scores, int count, StripSoftmax& softmax, float* sums, int size);
};

// `isa` must be supported.
const Kernels& kernels_for(Isa isa);

// The nearest IEEE half, ties to even.
uint16_t float_to_half(float value);

}  // namespace strata::cpu
