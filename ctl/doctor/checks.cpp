#include "ctl/doctor/checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "engine/base/platform/cgroup.h"
#include "engine/base/platform/headroom.h"
#include "engine/base/platform/memory.h"
#include "engine/base/units.h"

namespace strata::ctl {
namespace {

namespace fs = std::filesystem;

// Empty if the file cannot be read.
std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

std::string remedy_for(GpuError::Cause cause) {
  switch (cause) {
    case GpuError::Cause::built_without_cuda:
      return "install the CUDA 13 toolkit and build again";
    case GpuError::Cause::no_code_for_card:
      return "run `make` on this machine, which builds for its GPUs";
    case GpuError::Cause::card_too_old:
      return "use a newer card, or set device to cpu";
    case GpuError::Cause::out_of_memory:
      return "free some VRAM; a running daemon gives it back with `stratactl set expert-cache=SIZE`";
    case GpuError::Cause::probe_failed:
      return "keep stratad and stratactl in one folder";
    case GpuError::Cause::driver:
      break;
  }
  return "install NVIDIA's driver 580 or newer, and check that nvidia-smi lists the card; "
         "a container needs --gpus all";
}

Finding check_driver(const GpuFacts& gpu) {
  if (gpu.obstacle.empty()) {
    return {"driver", fmt::format("{}, with a driver for CUDA {} and {} free", gpu.name, gpu.cuda_version,
                                  format_bytes(gpu.free_bytes))};
  }
  return {"driver", "no GPU can be used, so models run on the CPU: " + gpu.obstacle, remedy_for(gpu.cause)};
}

Finding check_link(const GpuFacts& gpu, const fs::path& root) {
  constexpr double kSlowBytesPerSecond = 10e9;  // PCIe 3.0 x16, or 4.0 x8, gives 12 to 13 GB/s.
  if (!gpu.obstacle.empty()) return Finding::unchecked("link", "there is no GPU to measure");
  const fs::path device = root / "sys/bus/pci/devices" / gpu.pci_address;
  const std::string lanes = first_line(device / "current_link_width");
  const std::string most_lanes = first_line(device / "max_link_width");
  Finding finding{"link", fmt::format("{:.1f} GB/s to the GPU", gpu.link_bytes_per_second / 1e9)};
  const bool known = !lanes.empty() && lanes != "0" && !most_lanes.empty();
  if (known) finding.fact += fmt::format(", over {} of {} lanes", lanes, most_lanes);
  if (known && lanes != most_lanes) {
    finding.remedy =
        "move the card to the slot nearest the CPU, and check that no M.2 drive shares its lanes";
  } else if (gpu.link_bytes_per_second < kSlowBytesPerSecond) {
    finding.remedy =
        "check the slot's PCIe generation in the firmware, and any riser; `stratactl calibrate` makes "
        "the best of a slow link";
  }
  return finding;
}

Finding check_memory(const fs::path& root) {
  const std::optional<uint64_t> total_kib = labelled_number(root / "proc/meminfo", "MemTotal:");
  if (!total_kib) return Finding::unchecked("memory", "the kernel does not tell");
  const uint64_t total = *total_kib * kKiB;
  const uint64_t available = available_ram_bytes(root);
  Finding finding{"memory", fmt::format("{} of {} available", format_bytes(available), format_bytes(total))};
  if (const std::optional<MemoryRoom> room = cgroup_memory_room(root); room && room->limit_bytes < total) {
    finding.fact += fmt::format(", within a cgroup limit of {}", format_bytes(room->limit_bytes));
    finding.remedy = "if the model is larger than that, raise MemoryMax= or the container's limit";
  } else if (available < total / 10) {
    finding.remedy = "close other programs, or use a smaller quantization or prompt-cache";
  }
  return finding;
}

Finding check_huge_pages(const fs::path& root) {
  const std::string modes = first_line(root / "sys/kernel/mm/transparent_hugepage/enabled");
  for (const std::string_view mode : {"always", "madvise"}) {
    if (modes.find(fmt::format("[{}]", mode)) != std::string::npos)
      return {"huge pages", fmt::format("on ({})", mode)};
  }
  if (modes.empty()) return Finding::unchecked("huge pages", "the kernel does not tell");
  return {"huge pages", "off, which slows loading and the CPU's experts",
          "echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled"};
}

Finding check_mask(const CpuPlan& plan, const fs::path& root) {
  const std::string allowed = format_cpus(plan.allowed);
  const std::string online = first_line(root / "sys/devices/system/cpu/online");
  Finding finding{"CPU mask",
                  fmt::format("CPUs {}: decode {}; workers {}; housekeeping {}", allowed, plan.decode,
                              format_cpus(plan.workers), format_cpus(plan.housekeeping))};
  if (!online.empty() && online != allowed) {
    finding.fact += fmt::format("; the machine has {}", online);
    finding.remedy =
        "unless that is meant, lift taskset, CPUAffinity=, AllowedCPUs= or the container's cpuset";
  }
  return finding;
}

Finding check_quota(const Machine& machine) {
  if (!machine.quota) return {"CPU quota", "none"};
  Finding finding{"CPU quota", fmt::format("{:g} CPUs, for {} cores", *machine.quota, machine.cores.size())};
  if (*machine.quota < static_cast<double>(machine.cores.size()))
    finding.remedy =
        "raise CPUQuota= or the container's --cpus, since Strata starts only as many workers as it allows";
  return finding;
}

}  // namespace

std::vector<Finding> check_machine(const GpuFacts& gpu, const Machine& machine, const fs::path& root) {
  return {check_driver(gpu),
          check_link(gpu, root),
          check_memory(root),
          check_huge_pages(root),
          check_mask(plan_cpus(machine), root),
          check_quota(machine)};
}

Finding check_other_card(const GpuFacts& gpu, int first, int other) {
  constexpr uint64_t kOwnBytes = kVramHeadroomBytes + kGiB;  // for its context and buffers
  const std::string subject = fmt::format("GPU {}", other);
  if (!gpu.obstacle.empty()) return Finding::unchecked(subject, gpu.obstacle);
  return {
      subject,
      fmt::format("{}, with {:.1f} GB/s to it; --device cuda:{},cuda:{} would hold about {} more of a model",
                  gpu.name, gpu.link_bytes_per_second / 1e9, first, other,
                  format_bytes(gpu.free_bytes - std::min(gpu.free_bytes, kOwnBytes)))};
}

Finding check_disk(const std::string& tiers, bool experts_on_disk, double wait_share) {
  constexpr double kSlowShare = 0.25;
  Finding finding{"disk", fmt::format("experts: {}; decoding waits for the disk {:.0f}% of its time", tiers,
                                      100 * wait_share)};
  if (wait_share < kSlowShare) return finding;
  finding.remedy = "keep the model on an NVMe drive";
  if (experts_on_disk)
    finding.remedy += ", and close other programs, raise ram-budget or use a smaller quantization";
  return finding;
}

Finding check_callback_mask(const CpuSet& callback_cpus, int decode_cpu) {
  Finding finding{"callbacks", fmt::format("CUDA's callback thread is on CPUs {}, and decoding on {}",
                                           format_cpus(callback_cpus), decode_cpu)};
  if (std::ranges::count(callback_cpus, decode_cpu) > 0)
    finding.remedy = "start stratad with adapt-callback-warmup on, and with at least two CPUs";
  return finding;
}

}  // namespace strata::ctl
