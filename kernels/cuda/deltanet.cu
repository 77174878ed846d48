#include "kernels/cuda/deltanet.h"
#include "kernels/cuda/device.cuh"
#include "kernels/exact.h"

namespace strata::cuda {
namespace {

constexpr int kSize = kDeltaNetHeadSize;
static_assert(kSize == 4 * kWarp, "a warp takes a head, four values to a lane");

// A head's values do not interact, so a block takes 32 of them. Eight threads share the keys of two values,
// which halves what they read from shared memory for each row.
constexpr int kThreads = 128;
constexpr int kParts = 8;
constexpr int kBlockValues = kWarp;
constexpr int kFours = kSize / 4 / kParts;
constexpr int kWarpRows = 4;
constexpr int kRowsAtOnce = kThreads / kWarp * kWarpRows;

// One lane's part of a row, as it is in memory.
struct LoadedRow {
  float4 query;
  float4 key;
  float value;
};

struct PreparedRow {
  float4 query[kSize / 4];
  float4 key[kSize / 4];
  float2 values[kBlockValues / 2];
  float decay;
  float beta;
};

__device__ float4 unit(float4 x) { return x * rsqrtf(reduce_lanes<Sum>(dot_4(x, x)) + 1e-6F); }
__device__ float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

// This thread's part of the state.
struct State {
  float4 fours[2][kFours];

  __device__ void load(const float* stored, bool fresh) {
#pragma unroll
    for (int i = 0; i < 2 * kFours; ++i)
      fours[i / kFours][i % kFours] = fresh ? float4{} : load_4(stored + 4 * kParts * i);
  }

  __device__ void store(float* stored) const {
#pragma unroll
    for (int i = 0; i < 2 * kFours; ++i) store_4(stored + 4 * kParts * i, fours[i / kFours][i % kFours]);
  }

  __device__ float2 advance(const PreparedRow& row) {
    const int part = threadIdx.x % kParts;
    const float2 wanted = row.values[threadIdx.x / kParts];
    float recalled[2] = {};
    float results[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kFours; ++i)
      recalled[i % 2] += dot_4(fours[i % 2][i / 2], row.key[i / 2 * kParts + part]);
    const float deltas[2] = {row.beta * (wanted.x - row.decay * reduce_lanes<Sum>(recalled[0], kParts)),
                             row.beta * (wanted.y - row.decay * reduce_lanes<Sum>(recalled[1], kParts))};
#pragma unroll
    for (int i = 0; i < 2 * kFours; ++i) {
      float4& four = fours[i % 2][i / 2];
      four = fma_4(row.key[i / 2 * kParts + part], deltas[i % 2], four * row.decay);
      results[i % 2] += dot_4(four, row.query[i / 2 * kParts + part]);
    }
    return {reduce_lanes<Sum>(results[0], kParts), reduce_lanes<Sum>(results[1], kParts)};
  }
};

__global__ void __launch_bounds__(kThreads)
    scan(DeltaNetShape shape, const float* decay, const float* dt_bias, Rows rows, DeltaNetInputs inputs,
         float* states, float* output) {
  __shared__ PreparedRow prepared[kRowsAtOnce];
  const int head = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  const int warp_row = threadIdx.x / kWarp * kWarpRows;
  const int value = head * kSize + blockIdx.y * kBlockValues + threadIdx.x / kParts * 2;
  const auto stored = [&](int sequence) {
    return states + (static_cast<size_t>(sequence) * shape.value_width() + value) * kSize +
           threadIdx.x % kParts * 4;
  };

  int sequence = rows.info[0].sequence;
  State state;
  state.load(stored(sequence), rows.info[0].position == 0);
  const float head_decay = decay[head];
  const float head_bias = dt_bias[head];
  await_inputs();

  // Each warp prepares a few rows. It loads the next ones while the block works through these.
  LoadedRow loaded[kWarpRows];
  float alpha;  // of the row that has this lane's number among the warp's
  float beta;
  const auto load = [&](int first) {
    const auto clamped = [&](int i) {
      return static_cast<size_t>(min(first + warp_row + i, rows.count - 1));
    };
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      const float* qkv = inputs.qkv + clamped(i) * shape.qkv_width();
      const float* query = qkv + head % shape.key_heads * kSize + 4 * lane;
      loaded[i] = {load_4(query), load_4(query + shape.key_heads * kSize),
                   qkv[(2 * shape.key_heads + head) * kSize + blockIdx.y * kBlockValues + lane]};
    }
    alpha = inputs.alpha[clamped(lane % kWarpRows) * shape.value_heads + head];
    beta = inputs.beta[clamped(lane % kWarpRows) * shape.value_heads + head];
  };

  load(0);
  for (int first = 0; first < rows.count; first += kRowsAtOnce) {
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      PreparedRow& mine = prepared[warp_row + i];
      mine.query[lane] = unit(loaded[i].query) * rsqrtf(kSize);
      mine.key[lane] = unit(loaded[i].key);
      reinterpret_cast<float*>(mine.values)[lane] = loaded[i].value;
    }
    if (lane < kWarpRows) {
      prepared[warp_row + lane].decay = expf(head_decay * softplus(alpha + head_bias));
      prepared[warp_row + lane].beta = exact::sigmoid(beta);
    }
    __syncthreads();
    if (first + kRowsAtOnce < rows.count) load(first + kRowsAtOnce);

    const auto advance = [&](int row) {
      const float2 result = state.advance(prepared[row - first]);
      if (threadIdx.x % kParts == 0)
        *reinterpret_cast<float2*>(output + static_cast<size_t>(row) * shape.value_width() + value) = result;
    };
    if (rows.count > kMaxWindow) {  // one sequence
#pragma unroll 2
      for (int row = first; row < min(first + kRowsAtOnce, rows.count); ++row) advance(row);
    } else {
      for (int row = 0; row < rows.count; ++row) {
        if (row > 0 && rows.info[row].earlier == 0) {
          state.store(stored(sequence));
          sequence = rows.info[row].sequence;
          state.load(stored(sequence), rows.info[row].position == 0);
        }
        advance(row);
      }
    }
    __syncthreads();
  }
  state.store(stored(sequence));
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
