// The measurements behind `stratactl doctor`. Each starts CUDA as the daemon does and pins the calling
// thread, so it needs a process of its own. Both throw an Error if the GPU cannot be used.
#pragma once

#include <cstdint>
#include <string>

#include "engine/base/platform/cpu_set.h"

namespace strata::cuda {

struct LinkMeasurement {
  std::string gpu_name;
  std::string cuda_version;  // the newest that the driver supports
  std::string pci_address;
  uint64_t free_bytes = 0;
  double bytes_per_second = 0;  // from pinned RAM to the GPU
  int cards = 0;                // that CUDA sees
};

LinkMeasurement measure_link(int ordinal);

// The time from queueing a host callback until a spinning decode thread sees that it has run.
struct CallbackLatency {
  int handshakes = 0;
  double median_us = 0;
  double p99_us = 0;
  double max_us = 0;
  int decode_cpu = 0;
  CpuSet callback_cpus;
};

CallbackLatency measure_callbacks(int ordinal, bool warm_before_pinning);

}  // namespace strata::cuda
