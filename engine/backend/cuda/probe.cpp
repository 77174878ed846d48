#include "engine/backend/cuda/probe.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "engine/backend/cuda/gpu.h"
#include "engine/base/clock.h"
#include "engine/base/error.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/base/platform/threads.h"

namespace strata::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// Starts CUDA under the housekeeping mask, as the daemon does.
CpuPlan start_cuda(int ordinal) {
  CpuPlan cpus = plan_cpus(probe_machine(ordinal));
  place_this_thread(ThreadRole::housekeeping, cpus.housekeeping);
  require_gpu(ordinal);
  return cpus;
}

// Queues a host callback and spins until it has run, as a decode thread would. Returns the id of the thread
// that ran it.
int await_callback(const Gpu& gpu) {
  constexpr double kTimeoutSeconds = 10;
  static std::atomic<int> answered_by;  // Static, since a callback may still run after the timeout.
  answered_by = 0;
  const Clock::time_point start = Clock::now();
  check(cudaLaunchHostFunc(
            gpu.stream(),
            [](void*) {
              thread_local const int id = ::gettid();
              answered_by = id;
            },
            nullptr),
        "queue a host callback");
  while (answered_by == 0) {
    if (seconds_since(start) > kTimeoutSeconds)
      throw Error("a host callback did not run within {} s", kTimeoutSeconds);
  }
  return answered_by;
}

}  // namespace

LinkMeasurement measure_link(int ordinal) {
  start_cuda(ordinal);
  const Gpu gpu(ordinal);
  int driver = 0;
  int cards = 0;
  std::array<char, 32> address{};
  check(cudaGetDeviceCount(&cards), "query the driver");
  check(cudaDriverGetVersion(&driver), "query the driver");
  check(cudaDeviceGetPCIBusId(address.data(), address.size(), ordinal), "query the GPU");
  return {.gpu_name = gpu.name(),
          .cuda_version = fmt::format("{}.{}", driver / 1000, driver % 1000 / 10),
          .pci_address = address.data(),
          .free_bytes = gpu.free_bytes(),
          .bytes_per_second = gpu.measure_link(),
          .cards = cards};
}

CallbackLatency measure_callbacks(int ordinal, bool warm_before_pinning) {
  constexpr int kHandshakes = 200;
  const CpuPlan cpus = start_cuda(ordinal);
  const Gpu gpu(ordinal);
  if (warm_before_pinning) gpu.warm_callback_worker();
  place_this_thread(ThreadRole::decode, {cpus.decode});
  if (!warm_before_pinning) gpu.warm_callback_worker();

  std::vector<double> microseconds;
  int callback_thread = 0;
  while (microseconds.size() < kHandshakes) {
    const Clock::time_point start = Clock::now();
    callback_thread = await_callback(gpu);
    microseconds.push_back(1e6 * seconds_since(start));
    finish(gpu.stream());
  }
  std::ranges::sort(microseconds);
  CallbackLatency latency{.handshakes = kHandshakes,
                          .median_us = microseconds[kHandshakes / 2],
                          .p99_us = microseconds[kHandshakes * 99 / 100 - 1],
                          .max_us = microseconds.back(),
                          .decode_cpu = cpus.decode};
  for (const ThreadInfo& thread : list_threads()) {
    if (thread.id == callback_thread) latency.callback_cpus = thread.cpus;
  }
  return latency;
}

}  // namespace strata::cuda
