#include "engine/backend/cuda/gpu.h"

#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "engine/backend/cuda/cuda_backend.h"
#include "engine/base/platform/gpu_error.h"
#include "engine/base/platform/threads.h"
#include "engine/base/units.h"

namespace strata::cuda {
namespace {

// This runs before main, since setenv is safe only while there is one thread.
[[gnu::constructor]] void configure_cuda() {
  // Loaded lazily, a kernel's first launch could wait for a step that waits for the CPU.
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  // The CPU plan counts cards in this order, as nvidia-smi does.
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 0);
}

using Cause = GpuError::Cause;

std::string version_name(int version) {
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

// Why the kernels cannot run on a card for which the build has no machine code, and the way out.
GpuError missing_code(cudaError_t status, int ordinal, int driver) {
  constexpr int kOldestCapability = 75;
  int major = 0;
  int minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal);
  const int capability = 10 * major + minor;
  if (capability < kOldestCapability)
    return {Cause::card_too_old, "GPU {} is sm_{}, and Strata needs an RTX 20 card (sm_75) or newer", ordinal,
            capability};
  const std::string cause =
      status == cudaErrorUnsupportedPtxVersion
          ? fmt::format("the driver is for {} and cannot compile the PTX of {}; update the driver, or",
                        version_name(driver), version_name(CUDART_VERSION))
          : fmt::format("the driver cannot make any ({});", cudaGetErrorString(status));
  return {Cause::no_code_for_card,
          "this build has no machine code for GPU {0} (sm_{1}), and {2} build with `make CUDA_ARCHS={1}`",
          ordinal, capability, cause};
}

}  // namespace

std::string cuda_obstacle(const std::vector<int>& ordinals) {
  auto card = ordinals.begin();
  try {
    for (; card != ordinals.end(); ++card) require_gpu(*card);
    return "";
  } catch (const GpuError& obstacle) {
    const std::vector<Gpu> started(ordinals.begin(), card);  // Their contexts end with these.
    return obstacle.what();
  }
}

void require_gpu(int ordinal) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) throw GpuError(Cause::driver, "there is no NVIDIA driver");
  // A driver runs the machine code and the runtime of any toolkit with its major version.
  if (driver / 1000 < CUDART_VERSION / 1000)
    throw GpuError(Cause::driver, "the NVIDIA driver is for {}, and Strata needs driver 580 or newer",
                   version_name(driver));
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && ordinal >= count)
    throw GpuError(Cause::driver, "there is no GPU {}: CUDA sees {}", ordinal, count);
  if (status == cudaSuccess) status = cudaSetDevice(ordinal);
  int architecture = 0;
  if (status == cudaSuccess) status = probe_kernels(&architecture);
  cudaGetLastError();
  switch (status) {
    case cudaSuccess:
      return;
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      throw missing_code(status, ordinal, driver);
    default:
      throw GpuError(status == cudaErrorMemoryAllocation ? Cause::out_of_memory : Cause::driver,
                     "CUDA cannot start: {}", cudaGetErrorString(status));
  }
}

void name_callback_thread() {
  thread_local bool named = false;
  if (!std::exchange(named, true)) name_this_thread(ThreadRole::cuda_callback);
}

// The runtime keeps one context for each card and process, and counts no users.
struct Gpu::Context {
  int ordinal;

  explicit Context(int card) : ordinal(card) {}
  Context(const Context&) = delete;
  ~Context() {
    if (cudaSetDevice(ordinal) == cudaSuccess) cudaDeviceReset();
  }

  static std::shared_ptr<Context> share(int ordinal) {
    static std::mutex mutex;
    static std::map<int, std::weak_ptr<Context>> contexts;
    const std::lock_guard lock(mutex);
    std::shared_ptr<Context> context = contexts[ordinal].lock();
    if (!context) contexts[ordinal] = context = std::make_shared<Context>(ordinal);
    return context;
  }
};

Gpu::Gpu(int ordinal) : context_(Context::share(ordinal)), ordinal_(ordinal) {
  check(cudaSetDevice(ordinal), "start CUDA");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "query the GPU");
  name_ = properties.name;
  compute_capability_ = 10 * properties.major + properties.minor;

  stream_ = make_stream();
  codebooks_ = allocate_device(sizeof kCodebooks);
  check(cudaMemcpyAsync(codebooks_.get(), &kCodebooks, sizeof kCodebooks, cudaMemcpyHostToDevice,
                        stream_.get()),
        "copy the codebooks");
  launch_ = {.stream = stream_.get(),
             .codebooks = reinterpret_cast<const Codebooks*>(codebooks_.get()),
             .multiprocessors = properties.multiProcessorCount,
             .multiprocessor_shared_bytes = static_cast<int>(properties.sharedMemPerMultiprocessor)};
  check(probe_kernels(&launch_.architecture), "load the kernels");
  launch_.block_shared_bytes = launch_.architecture >= 80 ? kLargerBlockSharedBytes : kBlockSharedBytes;
  launch_.dependent_launch = std::min(launch_.architecture, compute_capability_) >= 90;
  finish(stream());

  // CUDA reports only what all processes use together. The largest cards' contexts stay below this.
  constexpr uint64_t kLargestContextBytes = 640 * kMiB;
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "query the GPU's memory");
  free_bytes_ = free;
  context_bytes_ = std::min<uint64_t>(total - free, kLargestContextBytes);
}

// The best of several copies, since an idle link runs slowly to save power.
double Gpu::measure_link() const {
  constexpr size_t kCopyBytes = 32 * kMiB;
  constexpr int kCopies = 32;
  make_current();
  const MappedMemory from = allocate_mapped(kCopyBytes);
  const DeviceMemory to = allocate_device(kCopyBytes);
  double best = 0;
  for (int copy = 0; copy < kCopies; ++copy) {
    const auto start = std::chrono::steady_clock::now();
    start_copy(to.get(), from.get(), kCopyBytes, stream());
    finish(stream());
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, kCopyBytes / time.count());
  }
  return best;
}

double Gpu::vram_speed() const {
  int kilohertz = 0;
  int bits = 0;
  check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, ordinal_), "query the GPU");
  check(cudaDeviceGetAttribute(&bits, cudaDevAttrGlobalMemoryBusWidth, ordinal_), "query the GPU");
  return 2 * 1e3 * kilohertz * bits / 8;  // Each cycle has two transfers.
}

void Gpu::warm_callback_worker() const {
  make_current();
  check(cudaLaunchHostFunc(
            stream(), [](void*) { name_callback_thread(); }, nullptr),
        "queue a host callback");
  finish(stream());
}

}  // namespace strata::cuda
