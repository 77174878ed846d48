// The delta rule over a chunk, sixteen rows at a time, on tensor cores. With S the state before such a span,
// g[i] the sum of the logarithms of its decays up to row i, and d(i, j) = exp(g[i] - g[j]):
//
//   error[i]  = v[i] - exp(g[i]) S'k[i]
//   delta[i]  = beta[i] (error[i] - sum over j < i of d(i, j) (k[i] . k[j]) delta[j])
//   output[i] = exp(g[i]) S'q[i] + sum over j <= i of d(i, j) (q[i] . k[j]) delta[j]
//   S        <- exp(g[15]) S + sum over j of d(15, j) k[j] delta[j]'
//
// The second line is a triangular system that does not involve S. So one kernel solves it for all the spans
// at once, and a second scans them with five small products each. The state stays in F32, and the operands of
// the products are rounded to F16, as in the chunk's other products.
#include "kernels/cuda/deltanet.cuh"
#include "kernels/cuda/mma.cuh"

namespace strata::cuda {
namespace {

using namespace delta;

constexpr int kThreads = kSize;
constexpr int kSpan = 16;                            // the rows of an MMA
constexpr int kBlockValues = kThreads / kWarp * 16;  // a warp scans 16 value channels
// Spans in flight, as many as the static arrays hold. With 2, 35B reads prompts as fast on an H200.
constexpr int kStages = 4;

// These three are in global memory as the scan wants them in shared memory.
struct KeySpan {
  Swizzled<kSpan, kSize> keys;
  Swizzled<kSpan, kSize> queries;
};

using ValueSpan = Swizzled<kSpan, kBlockValues>;

struct alignas(128) Coefficients {
  Half deltas[kSpan][kSpan];   // delta[i] from error[j]
  Half outputs[kSpan][kSpan];  // output[i] from delta[j]
  float from_start[kSpan];     // exp(g[i])
  float to_end[kSpan];         // d(15, j)
};

// Each array is by head, then by span.
struct Spans {
  int count;
  KeySpan* keys;
  ValueSpan* values;  // a head has kSize / kBlockValues of them
  Coefficients* coefficients;

  Spans(const DeltaNetShape& shape, int rows, uint8_t* scratch)
      : count(ceil_div(rows, kSpan)),
        keys(reinterpret_cast<KeySpan*>(scratch)),
        values(reinterpret_cast<ValueSpan*>(keys + shape.key_heads * count)),
        coefficients(reinterpret_cast<Coefficients*>(values + shape.value_width() / kBlockValues * count)) {}
};

// Calls `put(row, output)` for one channel of the block's span. Only the first span reads the history, so its
// thread can then overwrite it without a race.
template <class Put>
__device__ __forceinline__ void convolve_span(const Convolution& convolution, int channel, Rows rows,
                                              const float* qkv, float* history, Put put) {
  constexpr int kReach = kMostTaps - 1;
  const int first = blockIdx.x * kSpan;
  const auto input = [&](int row) { return qkv[static_cast<size_t>(row) * convolution.channels + channel]; };
  float inputs[kReach + kSpan];
  float weights[kMostTaps];
#pragma unroll
  for (int i = 0; i < kSpan; ++i) inputs[kReach + i] = first + i < rows.count ? input(first + i) : 0;
#pragma unroll
  for (int back = 0; back <= kReach; ++back) {
    const bool tapped = back < convolution.taps;
    weights[kReach - back] = tapped ? convolution.weights[(channel + 1) * convolution.taps - 1 - back] : 0;
    if (back > 0) inputs[kReach - back] = tapped && first > 0 ? input(first - back) : 0;
  }
  if (first == 0) {
    const RowInfo info = rows.info[0];
    const auto in_history = [&](int row) -> float& {
      return history[convolution.history_at(info.sequence, info.position + row) + channel];
    };
#pragma unroll
    for (int back = 1; back <= kReach; ++back) {
      if (back < convolution.taps && back <= info.position) inputs[kReach - back] = in_history(-back);
    }
#pragma unroll 1
    for (int row = max(0, rows.count - convolution.history_rows()); row < rows.count; ++row)
      in_history(row) = input(row);
  }
#pragma unroll
  for (int row = 0; row < kSpan; ++row) {
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap <= kReach; ++tap) sum = fmaf(weights[tap], inputs[row + tap], sum);
    put(row, sum * sigmoid(sum));
  }
}

// The address that this lane gives ldmatrix for a square of 16 by 16, whose quarters come row by row.
template <int kColumns>
__device__ __forceinline__ const Half* square(Swizzled<kSpan, kColumns>& tile, int column) {
  const int lane = threadIdx.x % kWarp;
  return tile.at(lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8);
}

// sums += a times b', where `b` has the quarters of `square`.
__device__ __forceinline__ void multiply_square(float (&sums)[2][4], const uint32_t (&a)[4],
                                                const uint32_t (&b)[4]) {
  multiply_add(sums[0], a, b[0], b[1]);
  multiply_add(sums[1], a, b[2], b[3]);
}

// A warp multiplies each row of `left` by each key.
__device__ __forceinline__ void multiply_by_keys(Swizzled<kSpan, kSize>& left, Swizzled<kSpan, kSize>& keys,
                                                 float (&products)[kSpan][kSpan]) {
  const int lane = threadIdx.x % kWarp;
  float sums[2][4] = {};
#pragma unroll
  for (int k = 0; k < kSize; k += 16) {
    uint32_t a[4];
    uint32_t b[4];
    load_fragments(a, left.at(lane % 16, k + lane / 16 * 8));
    load_fragments(b, square(keys, k));
    multiply_square(sums, a, b);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i)
    products[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
}

// Sixteen neighbouring threads take a head. Thread j has row j's decay and beta, and makes column j.
__device__ __forceinline__ void solve(float log_decay, float beta, const float (&products)[2][kSpan][kSpan],
                                      Coefficients* to) {
  const int j = threadIdx.x % kSpan;
  const auto of = [](float value, int thread) { return __shfl_sync(kFullMask, value, thread, kSpan); };
  float g = log_decay;
#pragma unroll
  for (int distance = 1; distance < kSpan; distance *= 2) {
    const float earlier = __shfl_up_sync(kFullMask, g, distance, kSpan);
    if (j >= distance) g += earlier;
  }
  float deltas[kSpan];
#pragma unroll
  for (int i = 0; i < kSpan; ++i) {
    const float g_i = of(g, i);
    const float decay = i >= j ? __expf(g_i - g) : 0;
    const float coupling = decay * products[0][i][j];
    float sum = i == j ? 1 : 0;
#pragma unroll
    for (int earlier = 0; earlier < i; ++earlier) sum = fmaf(-of(coupling, earlier), deltas[earlier], sum);
    deltas[i] = of(beta, i) * sum;
    if (to == nullptr) continue;
    to->deltas[i][j] = to_halves(deltas[i], 0);
    to->outputs[i][j] = to_halves(decay * products[1][i][j], 0);
    if (i == kSpan - 1) to->to_end[j] = decay;
  }
  if (to != nullptr) to->from_start[j] = __expf(g);
}

// A block takes one span of one key head, and of the value heads that use it. Rows past the chunk's end have
// no decay and a beta of 0, so they leave the state alone.
__global__ void __launch_bounds__(kThreads)
    prepare_spans(DeltaNetShape shape, const __grid_constant__ DeltaNet weights, Rows rows,
                  DeltaNetInputs inputs, float* history, Spans spans) {
  __shared__ __align__(16) float convolved[2][kSpan][kSize];
  __shared__ KeySpan unit;
  __shared__ float products[2][kSpan][kSpan];
  await_inputs();
  const int key_head = blockIdx.y;
  const int sharing = shape.value_heads / shape.key_heads;
  const Convolution convolution = deltanet_convolution(shape, weights.conv);
#pragma unroll 1
  for (int part = 0; part < 2 + sharing; ++part) {
    const int head = part < 2 ? part * shape.key_heads + key_head
                              : 2 * shape.key_heads + shape.value_head(key_head, part - 2);
    const int values = (head - 2 * shape.key_heads) * (kSize / kBlockValues) + threadIdx.x / kBlockValues;
    convolve_span(convolution, head * kSize + threadIdx.x, rows, inputs.qkv, history,
                  [&](int row, float value) {
                    if (part < 2) {
                      convolved[part][row][threadIdx.x] = value;
                    } else {
                      ValueSpan& span = spans.values[values * spans.count + blockIdx.x];
                      span.at(row, threadIdx.x % kBlockValues / 8 * 8)[threadIdx.x % 8] = to_halves(value, 0);
                    }
                  });
  }
  __syncthreads();

  const int four = threadIdx.x % kWarp * 4;
  KeySpan& stored = spans.keys[key_head * spans.count + blockIdx.x];
#pragma unroll
  for (int row = threadIdx.x / kWarp; row < kSpan; row += kThreads / kWarp) {
    const auto put = [&](Swizzled<kSpan, kSize> KeySpan::*tile, float4 x) {
      const uint2 halves{to_halves(x.x, x.y), to_halves(x.z, x.w)};
      *reinterpret_cast<uint2*>((unit.*tile).at(row, four / 8 * 8) + four % 8) = halves;
      *reinterpret_cast<uint2*>((stored.*tile).at(row, four / 8 * 8) + four % 8) = halves;
    };
    put(&KeySpan::queries, unit_query(load_4(convolved[0][row] + four)));
    put(&KeySpan::keys, unit_key(load_4(convolved[1][row] + four)));
  }
  __syncthreads();
  if (const int warp = threadIdx.x / kWarp; warp < 2)
    multiply_by_keys(warp == 0 ? unit.keys : unit.queries, unit.keys, products[warp]);
  __syncthreads();

  const size_t row = blockIdx.x * kSpan + threadIdx.x % kSpan;
#pragma unroll 1
  for (int i = threadIdx.x / kSpan; i / 2 * 2 < sharing; i += kThreads / kSpan) {
    const int head = shape.value_head(key_head, min(i, sharing - 1));
    const size_t at = row * shape.value_heads + head;
    solve(row < rows.count ? log_decay_of(weights.decay[head], inputs.alpha[at] + weights.dt_bias[head]) : 0,
          row < rows.count ? sigmoid(inputs.beta[at]) : 0, products,
          i < sharing ? spans.coefficients + head * spans.count + blockIdx.x : nullptr);
  }
}

template <class T>
__device__ __forceinline__ void copy_whole(T& shared, const T& global) {
#pragma unroll
  for (int i = 0; i < ceil_div<int>(sizeof(T) / 16, kThreads); ++i) {
    if (const int at = i * kThreads + threadIdx.x; at < sizeof(T) / 16)
      copy_16(reinterpret_cast<uint4*>(&shared) + at, reinterpret_cast<const uint4*>(&global) + at);
  }
}

// Two neighbouring results of MMAs, as the A operand of the next.
__device__ __forceinline__ void to_operand(uint32_t (&a)[4], const float (*sums)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) a[i] = to_halves(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
}

// sums += a times matrix'
__device__ __forceinline__ void multiply_coefficients(float (&sums)[2][4], const float (&a)[2][4],
                                                      const Half (&matrix)[kSpan][kSpan]) {
  const int lane = threadIdx.x % kWarp;
  uint32_t rounded[4];
  uint32_t b[4];
  to_operand(rounded, a);
  load_fragments(b, &matrix[lane / 16 * 8 + lane % 8][lane / 8 % 2 * 8]);
  multiply_square(sums, rounded, b);
}

// A block scans all spans for kBlockValues value channels of one head. Every product is transposed, so that
// its rows are the warp's value channels. The state is then the accumulator of one and the operand of the
// next.
__global__ void __launch_bounds__(kThreads)
    scan(DeltaNetShape shape, Rows rows, Spans spans, DeltaNetState memory, float* output) {
  struct Stage {
    KeySpan keys;
    ValueSpan values;
    Coefficients coefficients;
  };
  __shared__ Stage stages[kStages];
  const int head = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  const int warp_value = threadIdx.x / kWarp * 16;
  const int my_value = head * kSize + blockIdx.y * kBlockValues + warp_value + lane / 4;
  await_inputs();

  const KeySpan* keys = spans.keys + shape.key_head(head) * spans.count;
  const ValueSpan* values = spans.values + (head * gridDim.y + blockIdx.y) * spans.count;
  const auto fill = [&](unsigned span) {
    if (span < spans.count) {
      Stage& stage = stages[span % kStages];
      copy_whole(stage.keys, keys[span]);
      copy_whole(stage.values, values[span]);
      copy_whole(stage.coefficients, spans.coefficients[head * spans.count + span]);
    }
    commit_copies();
  };
  for (int span = 0; span < kStages - 1; ++span) fill(span);

  float* stored =
      memory.states + rows.info[0].sequence * memory.sequence_stride + my_value * kSize + lane % 4 * 2;
  const auto stored_pair = [&](int i) {
    return reinterpret_cast<float2*>(stored + i % 2 * 8 * kSize + i / 2 * 8);
  };
  const bool fresh = rows.info[0].position == 0;
  float state[kSize / 8][4];
#pragma unroll
  for (int i = 0; i < kSize / 4; ++i) {
    const float2 pair = fresh ? float2{} : *stored_pair(i);
    memcpy(&state[i / 2][i % 2 * 2], &pair, sizeof pair);
  }

#pragma unroll 1
  for (unsigned span = 0; span < spans.count; ++span) {
    await_copies_but<kStages - 2>();
    __syncthreads();
    fill(span + kStages - 1);
    Stage& stage = stages[span % kStages];
    const Coefficients& coefficients = stage.coefficients;
    // Value i of a result, as [i / 4][i % 4], belongs to this row of the span.
    const auto row_of = [&](int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; };

    float errors[2][4] = {};
    float outputs[2][4] = {};
#pragma unroll
    for (int k = 0; k < kSize; k += 16) {
      uint32_t a[4];
      uint32_t b[4];
      to_operand(a, state + k / 8);
      load_fragments(b, square(stage.keys.keys, k));
      multiply_square(errors, a, b);
      load_fragments(b, square(stage.keys.queries, k));
      multiply_square(outputs, a, b);
    }
    uint32_t targets[4];
    load_fragments<true>(targets, square(stage.values, warp_value));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float decay = coefficients.from_start[row_of(i)];
      errors[i / 4][i % 4] = fmaf(-decay, errors[i / 4][i % 4], half_to_float(targets[i / 2] >> i % 2 * 16));
      outputs[i / 4][i % 4] *= decay;
    }
    float deltas[2][4] = {};
    multiply_coefficients(deltas, errors, coefficients.deltas);
    multiply_coefficients(outputs, deltas, coefficients.outputs);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      deltas[i / 4][i % 4] *= coefficients.to_end[row_of(i)];
      if (const size_t row = span * kSpan + row_of(i); row < rows.count)
        output[row * shape.value_width() + my_value + i / 2 % 2 * 8] = outputs[i / 4][i % 4];
    }

    uint32_t a[4];
    to_operand(a, deltas);
    const float kept = coefficients.from_start[kSpan - 1];
#pragma unroll
    for (int k = 0; k < kSize; k += 16) {
      uint32_t b[4];
      load_fragments<true>(b, stage.keys.keys.at(lane % 16, k + lane / 16 * 8));
#pragma unroll
      for (int i = 0; i < 8; ++i) state[k / 8 + i / 4][i % 4] *= kept;
      multiply_add(state[k / 8], a, b[0], b[1]);
      multiply_add(state[k / 8 + 1], a, b[2], b[3]);
    }
  }
#pragma unroll
  for (int i = 0; i < kSize / 4; ++i)
    *stored_pair(i) = {state[i / 2][i % 2 * 2], state[i / 2][i % 2 * 2 + 1]};
}

// A warp for each head of each row.
__global__ void norm_and_gate(int heads, bool sigmoid_gate, const float* norm, float epsilon,
                              const float* values, const float* gates, Operand output) {
  await_inputs();
  const size_t at = 4 * (static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x);
  if (at / kSize >= heads) return;
  store_4(
      output, at,
      finish_head(load_4(values + at), load_4(norm + at % kSize), epsilon, load_4(gates + at), sigmoid_gate));
}

}  // namespace

size_t deltanet_scratch_bytes(const DeltaNetShape& shape, int rows) {
  return ceil_div(rows, kSpan) *
         (shape.key_heads * sizeof(KeySpan) + shape.value_heads * sizeof(Coefficients) +
          shape.value_width() / kBlockValues * sizeof(ValueSpan));
}

void run_deltanet_chunk(const LaunchContext& context, const DeltaNetShape& shape, const DeltaNet& weights,
                        float epsilon, Rows rows, const DeltaNetInputs& inputs, const DeltaNetState& memory,
                        uint8_t* scratch, const Operand& output) {
  const Spans spans(shape, rows.count, scratch);
  launch(context, prepare_spans, {dim3(spans.count, shape.key_heads), kThreads}, shape, weights, rows, inputs,
         memory.history, spans);
  launch(context, scan, {dim3(shape.value_heads, kSize / kBlockValues), kThreads}, shape, rows, spans, memory,
         output.values);
  const int heads = rows.count * shape.value_heads;
  launch(context, norm_and_gate, {dim3(ceil_div(heads, kThreads / kWarp)), kThreads}, heads,
         shape.sigmoid_gate, weights.norm, epsilon, output.values, inputs.gate,
         Operand{.halves = output.halves});
}

}  // namespace strata::cuda
