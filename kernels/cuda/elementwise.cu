#include "kernels/cuda/device.cuh"
#include "kernels/cuda/elementwise.h"
#include "kernels/exact.h"

namespace strata::cuda {
namespace {

constexpr size_t kThreads = 256;

Launch thread_each(size_t count) { return {dim3(ceil_div(count, kThreads)), kThreads}; }
__device__ size_t thread_index() { return blockIdx.x * kThreads + threadIdx.x; }

__global__ void copy(uint4* to, const uint4* from, size_t pieces) {
  await_inputs();
  if (thread_index() < pieces) to[thread_index()] = from[thread_index()];
}

__global__ void to_half(const float* values, const float* up, size_t count, Half* output) {
  await_inputs();
  const size_t i = 4 * thread_index();
  if (i >= count) return;
  float4 x = load_4(values + i);
  if (up != nullptr)
    x = float4{exact::silu(x.x), exact::silu(x.y), exact::silu(x.z), exact::silu(x.w)} * load_4(up + i);
  *reinterpret_cast<uint2*>(output + i) = {to_halves(x.x, x.y), to_halves(x.z, x.w)};
}

}  // namespace

void copy_bytes(const Queue& queue, void* to, const void* from, size_t bytes) {
  const size_t pieces = ceil_div(bytes, sizeof(uint4));
  launch(queue, copy, thread_each(pieces), static_cast<uint4*>(to), static_cast<const uint4*>(from), pieces);
}

void round_to_half(const Queue& queue, const float* values, size_t count, Half* output) {
  launch(queue, to_half, thread_each(count / 4), values, nullptr, count, output);
}

void swiglu_to_half(const Queue& queue, const float* gate, const float* up, size_t count, Half* output) {
  launch(queue, to_half, thread_each(count / 4), gate, up, count, output);
}

cudaError_t probe_kernels(bool* dependent_launch) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, copy);
  *dependent_launch = attributes.ptxVersion >= 90;
  return status;
}

}  // namespace strata::cuda
