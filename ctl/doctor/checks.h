// Looks for what would slow Strata down on this machine, and says how to put it right.
//
// `root` is where /proc and /sys are found. What a sandbox hides is reported as unknown, not as a fault.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/platform/cpu_plan.h"
#include "engine/base/platform/gpu_error.h"

namespace strata::ctl {

struct Finding {
  std::string subject;
  std::string fact;
  std::string remedy;  // empty if all is well
  bool checked = true;

  static Finding unchecked(std::string subject, std::string why) {
    return {std::move(subject), std::move(why), "", false};
  }
};

// What `stratad --probe` has found.
struct GpuFacts {
  std::string obstacle;  // If not empty, only its cause is known too.
  GpuError::Cause cause = GpuError::Cause::driver;
  std::string name;
  std::string cuda_version;
  std::string pci_address;  // as under /sys/bus/pci/devices
  uint64_t free_bytes = 0;
  double link_bytes_per_second = 0;
  int cards = 0;  // that CUDA sees
};

std::vector<Finding> check_machine(const GpuFacts& gpu, const Machine& machine,
                                   const std::filesystem::path& root = "/");

// What the card `other` would add to the card `first`, or why it cannot be used.
Finding check_other_card(const GpuFacts& gpu, int first, int other);

// Whether a running daemon waits long for the disk. `tiers` says where its experts are.
Finding check_disk(const std::string& tiers, bool experts_on_disk, double wait_share);

// Whether CUDA's callback thread would have to wait for the spinning decode thread.
Finding check_callback_mask(const CpuSet& callback_cpus, int decode_cpu);

}  // namespace strata::ctl
