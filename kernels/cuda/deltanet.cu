#include "kernels/cuda/deltanet.h"
#include "kernels/cuda/device.cuh"
#include "kernels/exact.h"

namespace strata::cuda {
namespace {

constexpr int kSize = kDeltaNetHeadSize;
static_assert(kSize == 4 * kWarp, "a warp takes a head, four values to a lane");

// A head's values do not interact, so a block takes 32 of them, and eight threads share each one's keys.
constexpr int kThreads = 256;
constexpr int kParts = 8;
constexpr int kBlockValues = kThreads / kParts;
constexpr int kFours = kSize / 4 / kParts;
constexpr int kRowsAtOnce = kThreads / kWarp;

struct PreparedRow {
  float4 query[kSize / 4];
  float4 key[kSize / 4];
  float value[kBlockValues];
  float decay;
  float beta;
  RowInfo info;
};

__device__ float4 unit(float4 x) { return x * rsqrtf(reduce_lanes<Sum>(dot_4(x, x)) + 1e-6F); }
__device__ float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

__global__ void __launch_bounds__(kThreads)
    scan(DeltaNetShape shape, const float* decay, const float* dt_bias, Rows rows, DeltaNetInputs inputs,
         float* states, float* output) {
  __shared__ PreparedRow prepared[kRowsAtOnce];
  const int head = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  const int part = threadIdx.x % kParts;
  const int value = blockIdx.y * kBlockValues + threadIdx.x / kParts;

  float4 state[kFours];
  const auto stored = [&](int sequence, int four) {
    return states + ((static_cast<size_t>(sequence) * shape.value_heads + head) * kSize + value) * kSize +
           4 * (four * kParts + part);
  };
  const auto load_state = [&](RowInfo info) {
#pragma unroll
    for (int i = 0; i < kFours; ++i)
      state[i] = info.position > 0 ? load_4(stored(info.sequence, i)) : float4{};
  };
  const auto store_state = [&](int sequence) {
#pragma unroll
    for (int i = 0; i < kFours; ++i) store_4(stored(sequence, i), state[i]);
  };
  int sequence = rows.info[0].sequence;
  load_state(rows.info[0]);
  const float head_decay = decay[head];
  const float head_bias = dt_bias[head];
  await_inputs();

  for (int first = 0; first < rows.count; first += kRowsAtOnce) {
    // Each warp prepares one row.
    if (const size_t row = first + threadIdx.x / kWarp; row < rows.count) {
      PreparedRow& mine = prepared[row - first];
      const float* qkv = inputs.qkv + row * shape.qkv_width();
      const int key_head = head % shape.key_heads;
      const float4 query = load_4(qkv + key_head * kSize + 4 * lane);
      const float4 key = load_4(qkv + (shape.key_heads + key_head) * kSize + 4 * lane);
      const float alpha = inputs.alpha[row * shape.value_heads + head];
      const float beta = inputs.beta[row * shape.value_heads + head];
      mine.value[lane] = qkv[(2 * shape.key_heads + head) * kSize + blockIdx.y * kBlockValues + lane];
      mine.query[lane] = unit(query) * rsqrtf(kSize);
      mine.key[lane] = unit(key);
      if (lane == 0) {
        mine.decay = expf(head_decay * softplus(alpha + head_bias));
        mine.beta = exact::sigmoid(beta);
        mine.info = rows.info[row];
      }
    }
    __syncthreads();

    for (int row = first; row < min(first + kRowsAtOnce, rows.count); ++row) {
      const PreparedRow& now = prepared[row - first];
      if (now.info.earlier == 0 && row > 0) {
        store_state(sequence);
        sequence = now.info.sequence;
        load_state(now.info);
      }
      float4 key[kFours];
      float recalled = 0;
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        key[i] = now.key[i * kParts + part];
        state[i] = state[i] * now.decay;
        recalled += dot_4(state[i], key[i]);
      }
      const float delta = now.beta * (now.value[threadIdx.x / kParts] - reduce_lanes<Sum>(recalled, kParts));
      float result = 0;
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        state[i] = fma_4(key[i], delta, state[i]);
        result += dot_4(state[i], now.query[i * kParts + part]);
      }
      result = reduce_lanes<Sum>(result, kParts);
      if (part == 0) output[static_cast<size_t>(row) * shape.value_width() + head * kSize + value] = result;
    }
    __syncthreads();
  }
  store_state(sequence);
}

// A warp for each head of each row.
__global__ void norm_and_gate(int heads, bool sigmoid_gate, const float* norm, float epsilon,
                              const float* gates, float* values) {
  const float4 scales = load_4(norm + threadIdx.x % kWarp * 4);
  await_inputs();
  const size_t at = 4 * (static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x);
  if (at / kSize >= heads) return;
  const float4 x = load_4(values + at);
  const float4 z = load_4(gates + at);
  const float4 open{exact::sigmoid(z.x), exact::sigmoid(z.y), exact::sigmoid(z.z), exact::sigmoid(z.w)};
  const float scale = rsqrtf(reduce_lanes<Sum>(dot_4(x, x)) / kSize + epsilon);
  store_4(values + at, x * scale * scales * (sigmoid_gate ? open : open * z));
}

}  // namespace

void run_deltanet(const Queue& queue, const DeltaNetShape& shape, const DeltaNet& weights, float epsilon,
                  Rows rows, const DeltaNetInputs& inputs, float* state, float* output) {
  launch(queue, scan, {dim3(shape.value_heads, kSize / kBlockValues), kThreads}, shape, weights.decay,
         weights.dt_bias, rows, inputs, state, output);
  const int heads = rows.count * shape.value_heads;
  launch(queue, norm_and_gate, {dim3(ceil_div(heads, kThreads / kWarp)), kThreads}, heads, shape.sigmoid_gate,
         weights.norm, epsilon, inputs.gate, output);
}

}  // namespace strata::cuda
