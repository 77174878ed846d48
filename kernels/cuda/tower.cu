// A block takes a row.
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/tower.h"
#include "kernels/exact.h"

namespace strata::cuda {
namespace {

constexpr int kThreads = 256;

// Calls `visit(column, index)` for this thread's fours of the block's row.
template <class Visit>
__device__ __forceinline__ void each_four(int width, Visit visit) {
  for (int i = 4 * threadIdx.x; i < width; i += 4 * kThreads)
    visit(i, static_cast<size_t>(blockIdx.x) * width + i);
}

__device__ float4 biased(const Products& products, int column, size_t at) {
  return load_4(products.values + at) + load_4(products.bias + column);
}

__device__ void store_halves(Half* to, float4 x) {
  *reinterpret_cast<uint2*>(to) = {to_halves(x.x, x.y), to_halves(x.z, x.w)};
}

__global__ void add_taps(Products products, const float* table, const TableTap* taps, float* output) {
  await_inputs();
  each_four(products.width, [&](int column, size_t at) {
    float4 sum = biased(products, column, at);
    for (int i = 0; i < kTableTaps; ++i) {
      const auto [row, weight] = taps[blockIdx.x * kTableTaps + i];
      sum = fma_4(load_4(table + row * products.width + column), weight, sum);
    }
    store_4(output + at, sum);
  });
}

__global__ void add(Products products, const float* residual, float* output) {
  await_inputs();
  each_four(products.width, [&](int column, size_t at) {
    store_4(output + at,
            biased(products, column, at) + (residual != nullptr ? load_4(residual + at) : float4{}));
  });
}

__global__ void gelu(Products products, bool with_erf, Half* output) {
  await_inputs();
  const auto of = [&](float x) { return with_erf ? x * normcdff(x) : exact::geglu(x, 1); };
  each_four(products.width, [&](int column, size_t at) {
    const float4 x = biased(products, column, at);
    store_halves(output + at, {of(x.x), of(x.y), of(x.z), of(x.w)});
  });
}

__global__ void normalize(const float* values, int width, const float* weights, const float* bias,
                          float epsilon, Half* output) {
  await_inputs();
  constexpr float4 kOnes{1, 1, 1, 1};
  float sum = 0;
  each_four(width, [&](int, size_t at) { sum = dot_4(load_4(values + at), kOnes, sum); });
  const float mean = reduce_block<Sum>(sum) / width;
  const auto centred = [&](size_t at) { return load_4(values + at) + float4{-mean, -mean, -mean, -mean}; };
  float squares = 0;
  each_four(width, [&](int, size_t at) { squares = dot_4(centred(at), centred(at), squares); });
  const float scale = rsqrtf(reduce_block<Sum>(squares) / width + epsilon);
  each_four(width, [&](int column, size_t at) {
    store_halves(output + at, fma_4(centred(at) * scale, load_4(weights + column), load_4(bias + column)));
  });
}

// blockIdx.y is the third of the products.
__global__ void split(Products products, PaddedHeads heads, const float* angles, Half* queries, Half* keys,
                      Half* values) {
  await_inputs();
  const int pairs = heads.size / 2;
  const int first = blockIdx.y * heads.count * heads.size;
  const float* row = products.values + static_cast<size_t>(blockIdx.x) * products.width + first;
  Half* output = blockIdx.y == 0 ? queries : blockIdx.y == 1 ? keys : values;
  each_four(heads.count * heads.padded_size, [&](int column, size_t at) {
    const int start = column / heads.padded_size * heads.size;
    const auto input = [&](int i) { return row[start + i] + products.bias[first + start + i]; };
    const auto value = [&](int i) {
      if (blockIdx.y == 2) return input(i);
      float sine;
      float cosine;
      sincosf(angles[blockIdx.x * pairs + i % pairs], &sine, &cosine);
      return input(i) * cosine + (i < pairs ? -input(i + pairs) : input(i - pairs)) * sine;
    };
    const int i = column % heads.padded_size;
    store_halves(output + at,
                 i < heads.size ? float4{value(i), value(i + 1), value(i + 2), value(i + 3)} : float4{});
  });
}

__global__ void join(const float* padded, PaddedHeads heads, Half* output) {
  await_inputs();
  each_four(heads.count * heads.size, [&](int, size_t at) {
    store_halves(output + at, load_4(padded + at / heads.size * heads.padded_size + at % heads.size));
  });
}

}  // namespace

void add_table_rows(const LaunchContext& context, Products products, const float* table, const TableTap* taps,
                    float* output) {
  launch(context, add_taps, {dim3(products.rows), kThreads}, products, table, taps, output);
}

void add_products(const LaunchContext& context, Products products, const float* residual, float* output) {
  launch(context, add, {dim3(products.rows), kThreads}, products, residual, output);
}

void gelu_to_half(const LaunchContext& context, Products products, bool exact, Half* output) {
  launch(context, gelu, {dim3(products.rows), kThreads}, products, exact, output);
}

void layer_norm(const LaunchContext& context, const float* values, int rows, int width, const float* weights,
                const float* bias, float epsilon, Half* output) {
  launch(context, normalize, {dim3(rows), kThreads}, values, width, weights, bias, epsilon, output);
}

void split_heads(const LaunchContext& context, Products products, PaddedHeads heads, const float* angles,
                 Half* queries, Half* keys, Half* values) {
  launch(context, split, {dim3(products.rows, 3), kThreads}, products, heads, angles, queries, keys, values);
}

void join_heads(const LaunchContext& context, const float* padded, int rows, PaddedHeads heads,
                Half* output) {
  launch(context, join, {dim3(rows), kThreads}, padded, heads, output);
}

}  // namespace strata::cuda
