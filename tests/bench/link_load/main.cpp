// Copies from RAM to the GPU until it is ended, as another program that shares the link would.
#include <cuda_runtime_api.h>

#include <cstdio>

int main() {
  constexpr size_t kBytes = 8 << 20;
  void* from = nullptr;
  void* to = nullptr;
  cudaError_t status = cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync);  // It must not take a core too.
  if (status == cudaSuccess) status = cudaMallocHost(&from, kBytes);
  if (status == cudaSuccess) status = cudaMalloc(&to, kBytes);
  while (status == cudaSuccess) {
    for (int i = 0; i < 64; ++i) cudaMemcpyAsync(to, from, kBytes, cudaMemcpyHostToDevice);
    status = cudaDeviceSynchronize();
  }
  std::fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
  return 1;
}
