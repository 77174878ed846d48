#include "kernels/cuda/convolution.h"
#include "kernels/cuda/device.cuh"
#include "kernels/exact.h"

namespace strata::cuda {
namespace {

constexpr int kThreads = 128;

// A thread takes one channel of history_rows() rows. Only the first such run reaches into the history, so
// its thread can then overwrite that without a race.
__global__ void convolve_runs(Convolution c, Rows rows, const float* input, float* history, float* output) {
  await_inputs();
  const int channel = blockIdx.y * kThreads + threadIdx.x;
  if (channel >= c.channels) return;
  const int length = c.history_rows();
  const auto in_batch = [&](int row) { return static_cast<size_t>(row) * c.channels + channel; };
  const auto in_history = [&](int sequence, int position) {
    return in_batch(sequence * length + position % length);
  };

  for (int row = blockIdx.x * length; row < min(rows.count, static_cast<int>(blockIdx.x + 1) * length);
       ++row) {
    const RowInfo info = rows.info[row];
    float sum = 0;
#pragma unroll 4
    for (int tap = 0; tap < c.taps; ++tap) {
      const int back = (c.taps - 1 - tap) * c.dilation;
      const int position = info.position - back;
      const float* from = back <= info.earlier ? input + in_batch(row - back)
                                               : history + in_history(info.sequence, max(position, 0));
      const float weight = c.weights != nullptr ? c.weights[channel * c.taps + tap] : 1;
      sum = fmaf(weight, position >= 0 ? *from : 0, sum);
    }
    float& result = output[in_batch(row)];
    switch (c.kind) {
      case Convolution::Kind::silu:
        result = exact::silu(sum);
        break;
      case Convolution::Kind::add_silu:
        result += exact::silu(sum);
        break;
      case Convolution::Kind::mean:
        result = sum / c.taps;
    }
  }

  if (blockIdx.x > 0) return;
  for (int row = max(0, rows.count - length); row < rows.count; ++row) {
    history[in_history(rows.info[row].sequence, rows.info[row].position)] = input[in_batch(row)];
  }
}

}  // namespace

void convolve(const Queue& queue, const Convolution& convolution, Rows rows, const float* input,
              float* history, float* output) {
  const dim3 blocks(ceil_div(rows.count, convolution.history_rows()),
                    ceil_div(convolution.channels, kThreads));
  launch(queue, convolve_runs, {blocks, kThreads}, convolution, rows, input, history, output);
}

}  // namespace strata::cuda
