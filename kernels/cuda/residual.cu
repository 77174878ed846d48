#include "kernels/cuda/dequantize.cuh"
#include "kernels/cuda/residual.h"

namespace strata::cuda {
namespace {

constexpr int kThreads = 128;

constexpr int kMostStreamThreads = 704;

// One block for each stream of each row, with a thread for so many times four values.
Launch block_per_stream(Streams shape, int fours = 1) {
  return {dim3(shape.streams, shape.rows),
          std::min(kMostStreamThreads, round_up(shape.width / 4 / fours, kWarp))};
}

__device__ size_t stream_start(int width) {
  return (static_cast<size_t>(blockIdx.y) * gridDim.x + blockIdx.x) * width;
}

__global__ void dequantize(Matrix table, int streams, const Codebooks* books, float* output, float scale,
                           ImageRows images) {
  await_inputs();
  const size_t row = blockIdx.x;
  if (images.vectors != nullptr && images.info[row].in_image != 0) {
    for (int i = 4 * threadIdx.x; i < table.columns; i += 4 * kThreads) {
      const float4 values = load_4(images.vectors + row * table.columns + i);
      for (int stream = 0; stream < streams; ++stream)
        store_4(output + (row * streams + stream) * table.columns + i, values);
    }
    return;
  }
  const uint8_t* stored = table.row(row);
  for (int group = threadIdx.x; group < table.columns / kGroupValues; group += kThreads) {
    float values[kGroupValues];
    dequantize_group(table.format, stored, group, *books, [&](int i, float first, float second) {
      values[i] = first * scale;
      values[i + 1] = second * scale;
    });
    for (int stream = 0; stream < streams; ++stream) {
      float* to = output + (row * streams + stream) * table.columns + group * kGroupValues;
#pragma unroll
      for (int i = 0; i < kGroupValues; i += 4)
        store_4(to + i, {values[i], values[i + 1], values[i + 2], values[i + 3]});
    }
  }
}

// The loads are batched by hand to overlap their latency, since the compiler cannot unroll a loop of unknown
// length that way.
template <int kBatch>
__device__ __forceinline__ float4 weighted_sum(const ResidualUpdate& update, size_t first_choice, int width,
                                               int i) {
  const float* values = update.values + first_choice * width + i;
  if (update.weights == nullptr) return load_4(values);
  float4 sum{};
#pragma unroll 1
  for (int first = 0; first < update.count; first += kBatch) {
    float4 batch[kBatch] = {};
    float weights[kBatch] = {};
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      if (first + k >= update.count) continue;
      batch[k] = load_4(values + (first + k) * width);
      weights[k] = update.weights[first_choice + first + k];
    }
#pragma unroll
    for (int k = 0; k < kBatch; ++k) sum = fma_4(batch[k], weights[k], sum);
  }
  return sum;
}

// A window waits for this kernel, so it has all its loads in flight at once. A chunk needs its registers for
// more blocks. On an H200 none of these matters to 35B: with 4, 11 and 1 it stays within 2%.
constexpr int kWindowBatch = 12;
constexpr int kChunkBatch = 3;
constexpr int kChunkFours = 4;  // for each thread, so that enough loads are in flight

__global__ void add_weighted(int width, ResidualUpdate update, float* output) {
  await_inputs();
  const size_t row = blockIdx.x;
  const int i = 4 * (blockIdx.y * kThreads + threadIdx.x);
  if (i < width)
    store_4(output + row * width + i, weighted_sum<kChunkBatch>(update, row * update.count, width, i));
}

// A thread goes over its own values of `sums` up to three times.
template <int kBatch>
__global__ void __launch_bounds__(kMostStreamThreads, 1)
    add_weighted_normed(int width, ResidualUpdate update, ResultNorms norms, float epsilon, float* sums) {
  await_inputs();
  const size_t first_choice = static_cast<size_t>(blockIdx.y) * update.count;
  const float* shared = update.values + (first_choice + update.count - 1) * width;
  if (norms.shared != nullptr) --update.count;
  sums += stream_start(width);
  const auto each = [&](auto visit) {
    for (int i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x) visit(i);
  };
  const auto inverse_rms = [&](float squares) {
    return rsqrtf(reduce_block<Sum>(squares) / width + epsilon);
  };

  float squares = 0;
  float shared_squares = 0;
  const auto put = [&](int i, float4 value) {
    store_4(sums + i, value);
    squares = dot_4(value, value, squares);
  };
  each([&](int i) {
    shared_squares = dot_4(load_4(shared + i), load_4(shared + i), shared_squares);
    put(i, weighted_sum<kBatch>(update, first_choice, width, i));
  });
  if (norms.shared != nullptr) {
    const float routed_scale = inverse_rms(std::exchange(squares, 0));
    const float shared_scale = inverse_rms(shared_squares);
    each([&](int i) {
      put(i, load_4(sums + i) * routed_scale * load_4(norms.routed + i) +
                 load_4(shared + i) * shared_scale * load_4(norms.shared + i));
    });
  }
  const float scale = inverse_rms(squares);
  each([&](int i) { store_4(sums + i, load_4(sums + i) * scale * load_4(norms.whole + i)); });
}

// A thread keeps its first kHeld fours in registers, and reads any others twice.
template <int kBatch, int kHeld>
__global__ void __launch_bounds__(kMostStreamThreads, 1)
    add_normalize(int width, float* residual, ResidualUpdate update, const float* norm, float epsilon,
                  Operand output) {
  launch_dependents();
  const int first = 4 * threadIdx.x;
  const int step = 4 * blockDim.x;
  norm += blockIdx.x * width;
  const float4 first_norm = first < width ? load_4(norm + first) : float4{};
  const size_t row = blockIdx.y;
  // The stream gates were written before the layer that produced the update, so they can be read before the
  // wait.
  const float share = update.stream_gates != nullptr ? update.stream_gates[row * gridDim.x + blockIdx.x] : 0;
  const float gain = update.scale * 2 * sigmoid(__fdividef(share, gridDim.x));
  const float layer_scale = update.layer_scale != nullptr ? *update.layer_scale : 1;
  await_previous();
  residual += stream_start(width);

  float squares = 0;
  float4 held[kHeld];
#pragma unroll 1
  for (int round = (width - 1) / (kHeld * step) * kHeld * step; round >= 0; round -= kHeld * step) {
    float4 sums[kHeld];
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      const int i = min(round + first + k * step, width - 4);
      held[k] = load_4(residual + i);
      if (update.values != nullptr) sums[k] = weighted_sum<kBatch>(update, row * update.count, width, i);
    }
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      const int i = round + first + k * step;
      if (i >= width) break;
      if (update.values != nullptr) {
        held[k] = fma_4(sums[k], gain, held[k]);
        if (update.bias != nullptr) held[k] = fma_4(load_4(update.bias + i), gain, held[k]);
        store_4(residual + i, held[k] = held[k] * layer_scale);
      }
      squares = dot_4(held[k], held[k], squares);
    }
  }
  const float scale = rsqrtf(reduce_block<Sum>(squares) / width + epsilon);
#pragma unroll
  for (int k = 0; k < kHeld; ++k) {
    if (const int i = first + k * step; i < width)
      store_4(output, stream_start(width) + i, held[k] * scale * (k == 0 ? first_norm : load_4(norm + i)));
  }
#pragma unroll 1
  for (int i = first + kHeld * step; i < width; i += step)
    store_4(output, stream_start(width) + i, load_4(residual + i) * scale * load_4(norm + i));
}

__global__ void mix(Streams shape, const float* normed, const float* gates, Operand output) {
  await_inputs();
  const size_t row = blockIdx.x;
  const int i = 4 * (blockIdx.y * kThreads + threadIdx.x);
  if (i >= shape.width) return;
  float4 sum{};
#pragma unroll 4
  for (int stream = 0; stream < shape.streams; ++stream) {
    const size_t at = (row * shape.streams + stream) * shape.width + i;
    sum = sum + sigmoid_4(load_4(gates + at)) * load_4(normed + at);
  }
  store_4(output, row * shape.width + i, sum * (1.0F / shape.streams));
}

__global__ void join(Streams shape, int stream, const float* tokens, const float* states, Operand output) {
  await_inputs();
  const size_t row = blockIdx.x;
  const int i = 4 * (blockIdx.y * kThreads + threadIdx.x);
  if (i >= 2 * shape.width) return;
  const float* from = i < shape.width ? tokens + row * shape.width
                                      : states + (row * shape.streams + stream) * shape.width - shape.width;
  store_4(output, 2 * row * shape.width + i, load_4(from + i));
}

__global__ void gate(int width, float* keys, const float* queries, const float* values, float* residual) {
  await_inputs();
  const size_t start = stream_start(width);
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum = fmaf(keys[start + i], queries[start + i], sum);
  const float match = reduce_block<Sum>(sum) * rsqrtf(width);
  const float root = match == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(match), 1e-6F)), match);
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    const float value = sigmoid(root) * values[static_cast<size_t>(blockIdx.y) * width + i];
    keys[start + i] = value;
    residual[start + i] += value;
  }
}

ResidualUpdate with_sums(ResidualUpdate update, const float* sums) {
  update.values = sums;
  update.weights = nullptr;
  update.count = 1;
  return update;
}

}  // namespace

void dequantize_rows(const LaunchContext& context, const Matrix& rows, int streams, float* output,
                     float scale, ImageRows images) {
  launch(context, dequantize, {dim3(rows.rows), kThreads}, rows, streams, context.codebooks, output, scale,
         images);
}

void add_and_normalize(const LaunchContext& context, Streams shape, float* residual,
                       const ResidualUpdate& update, const float* norm, float epsilon,
                       const Operand& output) {
  const bool is_window = shape.rows <= kMaxWindow;
  launch(context, is_window ? add_normalize<kWindowBatch, 1> : add_normalize<kChunkBatch, kChunkFours>,
         block_per_stream(shape, is_window ? 1 : kChunkFours), shape.width, residual, update, norm, epsilon,
         output);
}

ResidualUpdate add_up(const LaunchContext& context, Streams shape, ResidualUpdate update, float* sums) {
  launch(context, add_weighted, {dim3(shape.rows, ceil_div(shape.width / 4, kThreads)), kThreads},
         shape.width, update, sums);
  return with_sums(update, sums);
}

ResidualUpdate add_up_normed(const LaunchContext& context, Streams shape, ResidualUpdate update,
                             const ResultNorms& norms, float epsilon, float* sums) {
  launch(context,
         shape.rows <= kMaxWindow ? add_weighted_normed<kWindowBatch> : add_weighted_normed<kChunkBatch>,
         block_per_stream({shape.rows, 1, shape.width}), shape.width, update, norms, epsilon, sums);
  return with_sums(update, sums);
}

void mix_streams(const LaunchContext& context, Streams shape, const float* normed, const float* gates,
                 const Operand& output) {
  launch(context, mix, {dim3(shape.rows, ceil_div(shape.width / 4, kThreads)), kThreads}, shape, normed,
         gates, output);
}

void join_stream(const LaunchContext& context, Streams shape, int stream, const float* tokens,
                 const float* states, const Operand& output) {
  launch(context, join, {dim3(shape.rows, ceil_div(shape.width / 2, kThreads)), kThreads}, shape, stream,
         tokens, states, output);
}

void gate_ngrams(const LaunchContext& context, Streams shape, float* keys, const float* queries,
                 const float* values, float* residual) {
  launch(context, gate, block_per_stream(shape), shape.width, keys, queries, values, residual);
}

}  // namespace strata::cuda
