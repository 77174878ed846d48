// Prints, as JSON, how many bytes a second the first GPU reads from its own memory and over the link, and
// how many operations a second cuBLAS does on large F16 matrices.
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr size_t kVramBytes = size_t{4} << 30;  // Many times any L2 cache, and long beside a launch.
constexpr size_t kLinkBytes = size_t{256} << 20;
constexpr int kMatrixSide = 8192;
constexpr int kBlockThreads = 256;
constexpr int kReadsPerThread = 8;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  std::fprintf(stderr, "error: %s\n", cublasGetStatusString(status));
  std::exit(1);
}

// The store never happens, but keeps the reads from being optimised away.
__global__ void read_all(uint4* words) {
  const uint4* own = words + size_t{blockIdx.x} * kBlockThreads * kReadsPerThread + threadIdx.x;
  unsigned bits = 0;
  for (int i = 0; i < kReadsPerThread; ++i) {
    const uint4 word = own[i * kBlockThreads];
    bits |= word.x | word.y | word.z | word.w;
  }
  if (bits == 0) words->x = 0;
}

template <class Work>
double best_speed(size_t amount, const Work& work) {
  double best = 0;
  for (int run = 0; run < 10; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    best = std::max(best,
                    amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

// `matrices` has room for three.
double arithmetic_speed(__half* matrices) {
  constexpr size_t kValues = size_t{kMatrixSide} * kMatrixSide;
  const float one = 1;
  const float zero = 0;
  cublasHandle_t blas = nullptr;
  check(cublasCreate(&blas));
  return best_speed(2 * kValues * kMatrixSide, [&] {
    check(cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, kMatrixSide, kMatrixSide, kMatrixSide, &one, matrices,
                       CUDA_R_16F, kMatrixSide, matrices + kValues, CUDA_R_16F, kMatrixSide, &zero,
                       matrices + 2 * kValues, CUDA_R_16F, kMatrixSide, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
  });
}

}  // namespace

int main() {
  cudaDeviceProp card;
  uint4* device = nullptr;
  void* host = nullptr;
  check(cudaGetDeviceProperties(&card, 0));
  check(cudaMalloc(&device, kVramBytes));
  check(cudaMemset(device, 0x5A, kVramBytes));
  check(cudaMallocHost(&host, kLinkBytes));

  constexpr unsigned kBlocks = kVramBytes / sizeof(uint4) / kBlockThreads / kReadsPerThread;
  const double vram = best_speed(kVramBytes, [&] { read_all<<<kBlocks, kBlockThreads>>>(device); });
  const double link =
      best_speed(kLinkBytes, [&] { check(cudaMemcpy(device, host, kLinkBytes, cudaMemcpyHostToDevice)); });
  std::printf("{\"name\": \"%s\", \"vram\": %.0f, \"link\": %.0f, \"arithmetic\": %.0f}\n", card.name, vram,
              link, arithmetic_speed(reinterpret_cast<__half*>(device)));
}
