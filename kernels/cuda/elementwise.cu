#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/dequantize.cuh"
#include "kernels/cuda/elementwise.h"

namespace strata::cuda {
namespace {

constexpr size_t kThreads = 256;

Launch thread_per_item(size_t count) { return {dim3(ceil_div(count, kThreads)), kThreads}; }
__device__ size_t thread_index() { return blockIdx.x * kThreads + threadIdx.x; }

__global__ void copy(uint4* to, const uint4* from, size_t pieces) {
  await_inputs();
  if (thread_index() < pieces) to[thread_index()] = from[thread_index()];
}

__global__ void round_values(const float* values, size_t count, Operand output) {
  await_inputs();
  if (const size_t i = 4 * thread_index(); i < count) store_4(output, i, load_4(values + i));
}

// `up` may be null.
__global__ void round_activated(Activation activation, const float* gate, float scale, const float* up,
                                size_t count, Operand output) {
  await_inputs();
  const size_t i = 4 * thread_index();
  if (i < count)
    store_4(
        output, i,
        activate(activation, load_4(gate + i) * scale, up != nullptr ? load_4(up + i) : float4{1, 1, 1, 1}));
}

__global__ void round_bfloats(uint32_t* pairs, size_t count) {
  await_inputs();
  if (thread_index() >= count) return;
  uint32_t& pair = pairs[thread_index()];
  pair = round_to_halves(__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000));
}

__global__ void copy_row(float* to, const int* to_rows, const float* from, const int* from_rows, int width) {
  await_inputs();
  const auto start = [&](const int* rows) {
    return static_cast<size_t>(rows != nullptr ? rows[blockIdx.x] : blockIdx.x) * width;
  };
  if (const int i = 4 * (blockIdx.y * kThreads + threadIdx.x); i < width)
    store_4(to + start(to_rows) + i, load_4(from + start(from_rows) + i));
}

__global__ void cap_values(float* values, float cap, size_t count) {
  await_inputs();
  // As on the CPU, a value that is not finite stays so.
  if (const size_t i = thread_index(); i < count && isfinite(values[i]))
    values[i] = cap * tanhf(values[i] / cap);
}

__global__ void find_full_exponent(const Half* halves, size_t count, int stride, Half exponent, int* found) {
  await_inputs();
  const size_t last_half = (thread_index() + 1) * stride - 1;
  if (last_half < count && (halves[last_half] & exponent) == exponent) *found = 1;
}

}  // namespace

void find_non_finite(const LaunchContext& context, Format format, const uint8_t* values, size_t bytes,
                     int* found) {
  const int stride = format == Format::F32 ? 2 : 1;
  launch(context, find_full_exponent, thread_per_item(bytes / 2 / stride),
         reinterpret_cast<const Half*>(values), bytes / 2, stride, format == Format::F32 ? 0x7F80 : 0x7C00,
         found);
}

void soft_cap(const LaunchContext& context, float* values, float cap, size_t count) {
  launch(context, cap_values, thread_per_item(count), values, cap, count);
}

void copy_bytes(const LaunchContext& context, void* to, const void* from, size_t bytes) {
  const size_t pieces = ceil_div(bytes, sizeof(uint4));
  launch(context, copy, thread_per_item(pieces), static_cast<uint4*>(to), static_cast<const uint4*>(from),
         pieces);
}

void convert_operand(const LaunchContext& context, const Operand& operand, size_t count) {
  launch(context, round_values, thread_per_item(count / 4), operand.values, count,
         Operand{nullptr, operand.halves, operand.quantized});
}

void copy_rows(const LaunchContext& context, float* to, const int* to_rows, const float* from,
               const int* from_rows, int count, int width) {
  if (count > 0)
    launch(context, copy_row, {dim3(count, ceil_div<int>(width / 4, kThreads)), kThreads}, to, to_rows, from,
           from_rows, width);
}

void bfloats_to_halves(const LaunchContext& context, uint8_t* values, size_t count) {
  launch(context, round_bfloats, thread_per_item(count / 2), reinterpret_cast<uint32_t*>(values), count / 2);
}

void activate_to_half(const LaunchContext& context, Activation activation, const float* gate, const float* up,
                      size_t count, Half* output) {
  launch(context, round_activated, thread_per_item(count / 4), activation, gate, 1.0F, up, count,
         Operand{.halves = output});
}

void silu_to_half(const LaunchContext& context, const float* values, float scale, size_t count,
                  Half* output) {
  launch(context, round_activated, thread_per_item(count / 4), Activation::swiglu, values, scale, nullptr,
         count, Operand{.halves = output});
}

cudaError_t probe_kernels(int* architecture) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, copy);
  *architecture = attributes.ptxVersion;
  return status;
}

}  // namespace strata::cuda
