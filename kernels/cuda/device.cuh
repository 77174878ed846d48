// Launching, and the few primitives that differ between GPU generations.
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/launch_context.h"

namespace strata::cuda {

constexpr int kWarp = 32;
constexpr unsigned kFullMask = 0xFFFFFFFF;

struct Launch {
  dim3 blocks;
  int threads;
  size_t shared_bytes = 0;
  int shared_limit_bytes = kBlockSharedBytes;  // for any launch of this kernel, its static arrays included
};

// With programmatic dependent launch, at least one block of every kernel must call await_previous. Otherwise
// the kernel could end before its predecessor, and the next kernel's wait would no longer cover that
// predecessor.
template <class... Parameters, class... Arguments>
void launch(const LaunchContext& context, void (*kernel)(Parameters...), Launch shape,
            Arguments&&... arguments) {
  constexpr size_t kSharedWithoutOptIn = 36 * 1024;  // 48 KiB, less the kernels' static arrays
  if (shape.shared_bytes > kSharedWithoutOptIn) {
    cudaFuncAttributes fixed{};
    cudaFuncGetAttributes(&fixed, kernel);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         shape.shared_limit_bytes - static_cast<int>(fixed.sharedSizeBytes));
  }

  cudaLaunchAttribute dependent{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  dependent.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = shape.blocks,
                                  .blockDim = dim3(shape.threads),
                                  .dynamicSmemBytes = shape.shared_bytes,
                                  .stream = context.stream,
                                  .attrs = &dependent,
                                  .numAttrs = context.dependent_launch ? 1U : 0U};
  cudaLaunchKernelEx(&config, kernel, std::forward<Arguments>(arguments)...);
}

// Programmatic dependent launch: the next kernel may start once every block of this one has called this or
// exited. A short kernel calls it first, to give the next more time to load its weights.
__device__ __forceinline__ void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the previous kernel has ended and its writes are visible. Until then that kernel may still be
// running, and so may its own predecessor if it called launch_dependents before waiting. A block must not
// read what they write, nor write what they use.
__device__ __forceinline__ void await_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ __forceinline__ void await_inputs() {
  await_previous();
  launch_dependents();
}

__device__ __forceinline__ unsigned shared_address(const void* shared) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Prefetches a range into L2. It does nothing before sm_90, since only with dependent launch does a kernel
// wait for its inputs while VRAM is idle.
__device__ __forceinline__ void prefetch_range([[maybe_unused]] const void* global,
                                               [[maybe_unused]] size_t bytes) {
#if __CUDA_ARCH__ >= 900
  const uintptr_t start = reinterpret_cast<uintptr_t>(global) & ~uintptr_t{15};
  if (const unsigned whole = bytes & ~size_t{15}; whole > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(whole));
#endif
}

// Asynchronous copies from global to shared memory (cp.async; plain loads on sm_75). The bytes are there
// after await_copies and a barrier.
//
// With copy_16 and copy_16_evict_first, eight neighbouring threads should copy one aligned 128-byte line to
// one such line, in any order. Otherwise the bytes are fetched more than once, which takes 2.6 times as long
// over an H100's PCIe link.
__device__ __forceinline__ void copy_16(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global)
               : "memory");
#else
  *static_cast<uint4*>(shared) = __ldcg(static_cast<const uint4*>(global));
#endif
}

// Copies data that a step reads only once, and marks it to be evicted from L2 first.
__device__ __forceinline__ void copy_16_evict_first(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));

  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "l"(policy)
               : "memory");
#else
  copy_16(shared, global);
#endif
}

// Copies data that every block reads, through L1. Otherwise all blocks would contend for the same few L2
// slices.
template <class T>
__device__ __forceinline__ void copy_through_l1(T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(shared)), "l"(global),
               "n"(sizeof(T))
               : "memory");
#else
  *shared = *global;
#endif
}

__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Ends a group of copies. await_copies_but then waits for all groups but the latest kPending.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int kPending>
__device__ __forceinline__ void await_copies_but() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// The same clock on every multiprocessor.
__device__ __forceinline__ uint64_t clock_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ __forceinline__ float4 load_4(const float* from) { return *reinterpret_cast<const float4*>(from); }
__device__ __forceinline__ void store_4(float* to, float4 values) { *reinterpret_cast<float4*>(to) = values; }

__device__ __forceinline__ float4 operator*(float4 a, float b) {
  return {a.x * b, a.y * b, a.z * b, a.w * b};
}

__device__ __forceinline__ float4 operator*(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

__device__ __forceinline__ float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

// a * b + c
__device__ __forceinline__ float4 fma_4(float4 a, float b, float4 c) {
  return {fmaf(a.x, b, c.x), fmaf(a.y, b, c.y), fmaf(a.z, b, c.z), fmaf(a.w, b, c.w)};
}

__device__ __forceinline__ float4 fma_4(float4 a, float4 b, float4 c) {
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

__device__ __forceinline__ float dot_4(float4 a, float4 b, float sum = 0) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// A fast sigmoid for values that the CPU never computes. It takes a sixth of the instructions of
// exact::sigmoid.
__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ __forceinline__ float4 sigmoid_4(float4 x) {
  return {sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w)};
}

// Two halves in one word. Values past the largest half become it, and NaN stays NaN.
__device__ __forceinline__ uint32_t to_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto limit = [](float value) { return fabsf(value) > 65504.0F ? copysignf(65504.0F, value) : value; };
  return same_bits<uint32_t>(__floats2half2_rn(limit(low), limit(high)));
#endif
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Min {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a < b ? a : b;
  }
};

struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// A butterfly reduction over `lanes` neighbouring lanes, a power of two. Each of them gets the result.
template <class Combine, class T>
__device__ __forceinline__ T reduce_lanes(T value, int lanes = kWarp, unsigned mask = kFullMask) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = Combine{}(value, __shfl_xor_sync(mask, value, distance));
  }
  return value;
}

// A reduction over a block of whole warps. Zero must be the identity of Combine for these values.
template <class Combine, class T>
__device__ T reduce_block(T value) {
  __shared__ T by_warp[kWarp];
  value = reduce_lanes<Combine>(value);
  const int lane = threadIdx.x % kWarp;
  __syncthreads();  // The previous call's readers are done.
  if (lane == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return reduce_lanes<Combine>(lane < blockDim.x / kWarp ? by_warp[lane] : T{});
}

}  // namespace strata::cuda
