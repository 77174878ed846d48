// What a vision tower needs beside matmul and attention. docs/forward-pass.md has the formulas.
#pragma once

#include "kernels/cuda/launch_context.h"

namespace strata::cuda {

// The output of a matmul, [rows][width], which still lacks its bias.
struct Products {
  const float* values;
  const float* bias;
  int rows;
  int width;
};

struct TableTap {
  int row;
  float weight;
};

inline constexpr int kTableTaps = 4;

// output = products + the weighted rows of `table`, by `taps` [rows][kTableTaps]
void add_table_rows(const LaunchContext& context, Products products, const float* table, const TableTap* taps,
                    float* output);

// output = products + residual, which may be null or `output`
void add_products(const LaunchContext& context, Products products, const float* residual, float* output);

void gelu_to_half(const LaunchContext& context, Products products, bool exact, Half* output);

void layer_norm(const LaunchContext& context, const float* values, int rows, int width, const float* weights,
                const float* bias, float epsilon, Half* output);

// Attention takes heads of a few sizes only, so these are filled up with zeros.
struct PaddedHeads {
  int count;
  int size;
  int padded_size;
};

// Splits the products into queries, keys and values, each [rows][count][padded_size]. The first two are
// rotated by `angles` [rows][size / 2], in radians.
void split_heads(const LaunchContext& context, Products products, PaddedHeads heads, const float* angles,
                 Half* queries, Half* keys, Half* values);

// Takes the zeros out again.
void join_heads(const LaunchContext& context, const float* padded, int rows, PaddedHeads heads, Half* output);

}  // namespace strata::cuda
