// A block takes one head of one sequence from the projections to the output. A decode step is bound by the
// latency of its kernels, so the convolution, the delta rule and the norm are fused. With dependent launch,
// the state and the convolution's history are loaded while the projections still run.
#include "kernels/cuda/deltanet.cuh"

namespace strata::cuda {
namespace {

using namespace delta;

// The state's value channels are independent. Eight threads take two channels and split the key dimension, so
// each key element that a thread reads from shared memory serves both channels.
constexpr int kParts = 8;
constexpr int kFloat4s = kSize / 4 / kParts;

constexpr int kThreads = kSize / 2 * kParts;
constexpr int kReach = kMostTaps - 1;
static_assert(kThreads == 2 * kMaxWindow * kWarp, "a warp for each row's query, and one for its key");

// This thread's part of the state.
class State {
 public:
  // `values` points into a state of [value][key], at the block's first value channel. A fresh state is zero.
  __device__ State(float* values, bool fresh)
      : stored_(values + threadIdx.x / kParts * 2 * kSize + threadIdx.x % kParts * 4) {
#pragma unroll
    for (int i = 0; i < 2 * kFloat4s; ++i)
      registers_[i / kFloat4s][i % kFloat4s] = fresh ? float4{} : load_4(stored_ + 4 * kParts * i);
  }

  __device__ void store() const {
#pragma unroll
    for (int i = 0; i < 2 * kFloat4s; ++i)
      store_4(stored_ + 4 * kParts * i, registers_[i / kFloat4s][i % kFloat4s]);
  }

  // One step of the delta rule. `update` has the members of DeltaUpdate, with only this block's value
  // channels.
  __device__ __forceinline__ void apply(const auto& update) {
    const float2 target = reinterpret_cast<const float2*>(update.values)[threadIdx.x / kParts];
    const float2 predicted = read(update.key);
    const float deltas[2] = {update.beta * (target.x - update.decay * predicted.x),
                             update.beta * (target.y - update.decay * predicted.y)};
#pragma unroll
    for (int i = 0; i < 2 * kFloat4s; ++i) {
      float4& value = registers_[i % 2][i / 2];
      value = fma_4(part_of(update.key, i / 2), deltas[i % 2], value * update.decay);
    }
  }

  // The state times a key or a query, in this thread's two value channels.
  __device__ __forceinline__ float2 read(const float* key) const {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kFloat4s; ++i)
      sums[i % 2] += dot_4(registers_[i % 2][i / 2], part_of(key, i / 2));
    return {reduce_lanes<Sum>(sums[0], kParts), reduce_lanes<Sum>(sums[1], kParts)};
  }

 private:
  __device__ static float4 part_of(const float* key, int i) {
    return load_4(key + 4 * (i * kParts + threadIdx.x % kParts));
  }

  float* stored_;
  float4 registers_[2][kFloat4s];
};

// The rows of one sequence.
struct SequenceRows {
  int first;
  int count;
  int committed;  // the leading rows that are not drafts

  __device__ SequenceRows(Rows rows, int first_row) : first(first_row) {
    const int row = first + threadIdx.x % kWarp;
    const RowInfo info = row < rows.count ? rows.info[row] : RowInfo{};
    count = __ffs(__ballot_sync(kFullMask, row > first && info.index_in_sequence == 0)) - 1;
    committed = __popc(__ballot_sync(kFullMask, row < first + count && info.draft == 0));
  }
};

// One channel of the convolution. Missing taps have the weight 0.
class Channel {
 public:
  __device__ Channel(const Convolution& convolution, int channel, const RowInfo& first, float* history)
      : convolution_(convolution), channel_(channel), first_(first), history_(history + channel) {
#pragma unroll
    for (int back = 0; back <= kReach; ++back) {
      const bool tapped = back < convolution.taps;
      weights_[kReach - back] = tapped ? convolution.weights[(channel + 1) * convolution.taps - 1 - back] : 0;
      inputs_[kReach - back] = tapped && back > 0 && back <= first.position ? history_at(-back) : 0;
    }
  }

  // Calls `put(row, output)` for each row of the run.
  template <class Put>
  __device__ __forceinline__ void advance(const float* qkv, const SequenceRows& run, bool writes_history,
                                          Put put) {
#pragma unroll
    for (int row = 0; row < kMaxWindow; ++row)
      inputs_[kReach + row] = row < run.count ? qkv[(run.first + row) * convolution_.channels + channel_] : 0;
#pragma unroll
    for (int row = 0; row < kMaxWindow; ++row) {
      if (row >= run.count) break;
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap <= kReach; ++tap) sum = fmaf(weights_[tap], inputs_[row + tap], sum);
      put(row, sum * sigmoid(sum));
      if (writes_history) history_at(row) = inputs_[kReach + row];
    }
  }

 private:
  __device__ float& history_at(int row) const {
    return history_[convolution_.history_at(first_.sequence, first_.position + row)];
  }

  Convolution convolution_;
  int channel_;
  RowInfo first_;
  float* history_;
  float weights_[kMostTaps];
  float inputs_[kReach + kMaxWindow];
};

// With more than 80 registers a thread, a block could not be resident beside those of the previous kernel,
// and would have to wait for an idle multiprocessor. With 128, a step of 35B takes 1.4% longer on an H100.
__global__ void __maxnreg__(80)
    step_heads(DeltaNetShape shape, const __grid_constant__ DeltaNet weights, float epsilon, Rows rows,
               DeltaNetInputs inputs, DeltaNetState memory, Operand output, const uint32_t* stalled) {
  __shared__ DeltaUpdate updates[kMaxWindow];
  __shared__ __align__(16) float queries[kMaxWindow][kSize];
  __shared__ __align__(16) float results[kMaxWindow][kSize];
  const RowInfo first = rows.info[blockIdx.y];
  if (first.index_in_sequence > 0) return;
  launch_dependents();
  const SequenceRows run(rows, blockIdx.y);
  const int head = blockIdx.x;
  const int warp = threadIdx.x / kWarp;
  const int four = threadIdx.x % kWarp * 4;
  State state(memory.states + first.sequence * memory.sequence_stride + head * kSize * kSize,
              first.position == 0);

  // The block's first three quarters convolve the query, the key and the value. The last computes decay and
  // beta.
  const int quarter = threadIdx.x / kSize;
  const int i = threadIdx.x % kSize;
  const int key_head = shape.key_head(head);
  const int qkv_head = quarter < 2 ? quarter * shape.key_heads + key_head : 2 * shape.key_heads + head;
  Channel channel(deltanet_convolution(shape, weights.conv), qkv_head * kSize + i, first, memory.history);
  const float head_decay = weights.decay[head];
  const float head_bias = weights.dt_bias[head];
  const float4 norm = load_4(weights.norm + four);
  await_inputs();

  const int finished_at = (run.first + min(warp, run.count - 1)) * shape.value_width() + head * kSize + four;
  const float4 gate = load_4(inputs.gate + finished_at);
  const int stored_rows = stalled != nullptr && *stalled != 0 ? 0 : run.committed;
  if (quarter < 3) {
    channel.advance(
        inputs.qkv, run, quarter == 2 || head == shape.value_head(key_head, 0), [&](int row, float value) {
          (quarter == 0 ? queries[row] : quarter == 1 ? updates[row].key : updates[row].values)[i] = value;
        });
  } else if (const int at = (run.first + i) * shape.value_heads + head; i < run.count) {
    updates[i].decay = expf(log_decay_of(head_decay, inputs.alpha[at] + head_bias));
    updates[i].beta = sigmoid(inputs.beta[at]);
  }
  __syncthreads();
  if (const int row = warp / 2; row < run.count) {
    float* vector = (warp % 2 == 0 ? queries[row] : updates[row].key) + four;
    store_4(vector, warp % 2 == 0 ? unit_query(load_4(vector)) : unit_key(load_4(vector)));
  }
  __syncthreads();

  for (int row = 0; row < run.count; ++row) {
    state.apply(updates[row]);
    const float2 result = state.read(queries[row]);
    if (threadIdx.x % kParts == 0) reinterpret_cast<float2*>(results[row])[threadIdx.x / kParts] = result;
    if (row + 1 == stored_rows) state.store();
    if (row >= run.committed && threadIdx.x < sizeof(DeltaUpdate) / sizeof(uint4)) {
      reinterpret_cast<uint4*>(memory.drafts + (run.first + row) * shape.value_heads + head)[threadIdx.x] =
          reinterpret_cast<const uint4*>(updates + row)[threadIdx.x];
    }
  }
  __syncthreads();
  if (warp < run.count)
    store_4(output, finished_at,
            finish_head(load_4(results[warp] + four), norm, epsilon, gate, shape.sigmoid_gate));
}

__global__ void __launch_bounds__(kThreads)
    apply_drafts(DeltaNetShape shape, DeltaNetState first, AcceptedDrafts kept) {
  await_inputs();
  const int head = blockIdx.x;
  const int layer = blockIdx.y;
  State state(first.states + kept.sequence * first.sequence_stride +
                  layer * DeltaNetState::state_floats(shape) + head * kSize * kSize,
              false);
  for (int row = kept.first_row; row < kept.first_row + kept.count; ++row)
    state.apply(first.drafts[(layer * kMaxWindow + row) * shape.value_heads + head]);
  state.store();
}

}  // namespace

void run_deltanet_window(const LaunchContext& context, const DeltaNetShape& shape, const DeltaNet& weights,
                         float epsilon, Rows rows, const DeltaNetInputs& inputs, const DeltaNetState& memory,
                         const Operand& output, const uint32_t* stalled) {
  launch(context, step_heads, {dim3(shape.value_heads, rows.count), kThreads}, shape, weights, epsilon, rows,
         inputs, memory, output, stalled);
}

void keep_deltanet_drafts(const LaunchContext& context, const DeltaNetShape& shape,
                          const DeltaNetState& first, int layers, AcceptedDrafts kept) {
  if (layers == 0 || kept.count == 0) return;
  launch(context, apply_drafts, {dim3(shape.value_heads, layers), kThreads}, shape, first, kept);
}

}  // namespace strata::cuda
