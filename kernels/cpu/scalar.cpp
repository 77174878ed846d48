// The reference kernels: kernels/exact.h, one value at a time.
#include <algorithm>

#include "kernels/cpu/isas.h"
#include "kernels/cpu/loops.h"

namespace strata::cpu {
namespace {

// As integers, magnitudes keep their order, and a NaN is the greatest.
float largest_magnitude(const float* values) {
  uint32_t largest = 0;
  for (int i = 0; i < kGroupValues; ++i)
    largest = std::max(largest, same_bits<uint32_t>(values[i]) & 0x7FFFFFFF);
  return same_bits<float>(largest);
}

void quantize(const float* values, int length, Stripe* stripes) {
  std::fill_n(stripes, stripes_for(length), Stripe{});
  for (int group = 0; group < length / kGroupValues; ++group, values += kGroupValues) {
    Stripe& stripe = stripes[group / exact::kLanes];
    const int lane = group % exact::kLanes;
    const exact::Quantizer quantizer(largest_magnitude(values));
    stripe.scales[lane][0] = quantizer.scale;
    for (int i = 0; i < kGroupValues; ++i) {
      const auto code = static_cast<int8_t>(quantizer.code(values[i]));
      stripe.consecutive[i / 8][lane][i % 8] = code;
      stripe.interleaved[i % 4][lane][i / 4] = code;
      stripe.sums[lane][i / 16] += code;
    }
  }
}

template <Format F>
float dot_blocks(const uint8_t* row, int length, const Stripe* stripes) {
  float lanes[exact::kLanes] = {};
  for (int group = 0; group < length / kGroupValues; ++group) {
    const Stripe& stripe = stripes[group / exact::kLanes];
    const int lane = group % exact::kLanes;
    const Group weights = unpack<F>(row, group, kCodebooks);
    int products[2] = {};
    for (int i = 0; i < kGroupValues; ++i)
      products[i / 16] += weights.code(i) * stripe.consecutive[i / 8][lane][i % 8];
    lanes[lane] =
        exact::add_group<F>(lanes[lane], weights, stripe.scales[lane][0], products, stripe.sums[lane]);
  }
  return exact::fold_lanes(lanes);
}

template <Format F>
float dot_floats(const uint8_t* row, int length, const float* values) {
  float sums[kGroupValues] = {};
  for (int i = 0; i < length; ++i)
    sums[i % kGroupValues] = fmaf(float_at<F>(row, i), values[i], sums[i % kGroupValues]);
  float lanes[exact::kLanes];
  for (int lane = 0; lane < exact::kLanes; ++lane) lanes[lane] = exact::fold_four(sums + 4 * lane);
  return exact::fold_lanes(lanes);
}

void multiply(const Matrix& matrix, int first, int last, const MatvecOperand* products, int count) {
  visit_format(matrix.format, [&]<Format F>(FormatTag<F>) {
    for (int r = first; r < last; ++r) {
      for (const MatvecOperand& product : std::span(products, count)) {
        if constexpr (is_float(F)) {
          product.output[r] = dot_floats<F>(matrix.row(r), matrix.columns, product.values);
        } else {
          product.output[r] = dot_blocks<F>(matrix.row(r), matrix.columns, product.stripes);
        }
      }
    }
  });
}

void add_rows(const Matrix& rows, const float* weights, float* sum) {
  for (int r = 0; r < rows.rows; ++r) {
    const uint8_t* row = rows.row(r);
    const auto value_at = rows.format == Format::F16 ? float_at<Format::F16> : float_at<Format::F32>;
    for (int i = 0; i < rows.columns; ++i) sum[i] = fmaf(weights[r], value_at(row, i), sum[i]);
  }
}

void multiply_strip(const StridedMatrix& matrix, const float* strip, float* sums) {
  for (int r = 0; r < matrix.rows; ++r, sums += kStripLanes) {
    for (int c = 0; c < matrix.columns; ++c) {
      const float factor = matrix.data[r * matrix.row_step + c * matrix.column_step];
      for (int i = 0; i < kStripLanes; ++i) sums[i] = fmaf(factor, strip[c * kStripLanes + i], sums[i]);
    }
  }
}

}  // namespace

const Kernels kScalarKernels{quantize, multiply,   activate, soft_cap,       gate_by_sigmoid,
                             add_rows, delta_rule, masses,   multiply_strip, weigh_strip};

}  // namespace strata::cpu
