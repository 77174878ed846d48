#include "engine/probe/probe.h"

#include "engine/base/error.h"
#include "engine/json/writer.h"
#include "engine/settings/values.h"

#ifdef STRATA_HAS_CUDA
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "engine/base/units.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/cuda/gpu.h"
#include "engine/platform/cpu_plan.h"
#include "engine/platform/threads.h"
#endif

namespace strata {
namespace {

constexpr std::string_view kLink = "link";
constexpr std::string_view kWarmedBefore = "callbacks-warmed-before";
constexpr std::string_view kWarmedAfter = "callbacks-warmed-after";

#ifdef STRATA_HAS_CUDA

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The best of several copies, since an idle link runs slowly to save power.
void measure_link(json::Writer& out, const cuda::Gpu& gpu) {
  constexpr size_t kCopyBytes = 32 * kMiB;
  constexpr int kCopies = 32;
  const cuda::MappedMemory from = cuda::allocate_mapped(kCopyBytes);
  const cuda::DeviceMemory to = cuda::allocate_device(kCopyBytes);
  double best = 0;
  for (int copy = 0; copy < kCopies; ++copy) {
    const Clock::time_point start = Clock::now();
    cuda::check(cudaMemcpyAsync(to.get(), from.get(), kCopyBytes, cudaMemcpyHostToDevice, gpu.stream()),
                "copy to the GPU");
    cuda::finish(gpu.stream());
    best = std::max(best, kCopyBytes / seconds_since(start));
  }
  int driver = 0;
  std::array<char, 32> address{};
  cuda::check(cudaDriverGetVersion(&driver), "query the driver");
  cuda::check(cudaDeviceGetPCIBusId(address.data(), address.size(), gpu.ordinal()), "query the GPU");
  out.field("name", gpu.name())
      .field("cuda_version", fmt::format("{}.{}", driver / 1000, driver % 1000 / 10));
  out.field("pci_address", lower_case(address.data())).field("free_bytes", gpu.free_bytes());
  out.field("link_bytes_per_second", best);
}

// Queues a callback and spins until it has run, as a decode thread would. Returns the id of its thread.
int shake_hands(const cuda::Gpu& gpu) {
  constexpr double kPatienceSeconds = 10;
  static std::atomic<int> answered_by;  // A callback that is given up on may still write it.
  answered_by = 0;
  const Clock::time_point start = Clock::now();
  cuda::check(cudaLaunchHostFunc(
                  gpu.stream(),
                  [](void*) {
                    thread_local const int id = ::gettid();
                    answered_by = id;
                  },
                  nullptr),
              "queue a host callback");
  while (answered_by == 0) {
    if (seconds_since(start) > kPatienceSeconds)
      throw Error("a host callback did not run within {} s", kPatienceSeconds);
  }
  return answered_by;
}

void measure_callbacks(json::Writer& out, const cuda::Gpu& gpu, const CpuPlan& cpus,
                       bool warm_before_pinning) {
  constexpr int kHandshakes = 200;
  if (warm_before_pinning) gpu.warm_callback_worker();
  place_this_thread(Role::decode, {cpus.decode});
  if (!warm_before_pinning) gpu.warm_callback_worker();

  std::vector<double> microseconds;
  int callback_thread = 0;
  while (microseconds.size() < kHandshakes) {
    const Clock::time_point start = Clock::now();
    callback_thread = shake_hands(gpu);
    microseconds.push_back(1e6 * seconds_since(start));
    cuda::finish(gpu.stream());
  }
  std::ranges::sort(microseconds);
  out.field("handshakes", kHandshakes).field("median_us", microseconds[kHandshakes / 2]);
  out.field("p99_us", microseconds[kHandshakes * 99 / 100 - 1]).field("max_us", microseconds.back());
  CpuSet mask;
  for (const ThreadInfo& thread : list_threads()) {
    if (thread.id == callback_thread) mask = thread.cpus;
  }
  out.field("decode_cpu", cpus.decode).field("callback_cpus", mask);
}

// In the order of the daemon's start-up.
void probe(json::Writer& out, std::string_view kind, int ordinal) {
  const CpuPlan cpus = plan_cpus(probe_machine(ordinal));
  place_this_thread(Role::housekeeping, cpus.housekeeping);
  if (const std::string obstacle = cuda_obstacle(ordinal); !obstacle.empty()) throw Error("{}", obstacle);
  const cuda::Gpu gpu(ordinal);
  if (kind == kLink) return measure_link(out, gpu);
  measure_callbacks(out, gpu, cpus, kind == kWarmedBefore);
}

#else

void probe(json::Writer& /*out*/, std::string_view /*kind*/, int /*ordinal*/) {
  throw Error("this stratad was built without nvcc");
}

#endif

}  // namespace

bool asks_for_probe(std::span<const char* const> arguments) {
  return !arguments.empty() && std::string_view(arguments[0]) == "--probe";
}

std::string run_probe(std::span<const char* const> arguments) {
  const bool complete = arguments.size() == 3;
  const std::string_view kind = complete ? arguments[1] : "";
  const std::optional<int> ordinal = read_integer(complete ? arguments[2] : "", 0, 255);
  if (!ordinal || (kind != kLink && kind != kWarmedBefore && kind != kWarmedAfter))
    throw Error("--probe is for `stratactl doctor`; run that instead");
  try {
    json::Writer out;
    probe(out.begin_object(), kind, *ordinal);
    return out.end().take();
  } catch (const Error& error) {
    return json::Writer().begin_object().field("obstacle", error.what()).end().take();
  }
}

}  // namespace strata
