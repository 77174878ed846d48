// How much RAM there is to take, and large blocks of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "engine/base/units.h"

namespace strata {

inline constexpr size_t kSmallPageBytes = 4 * kKiB;
inline constexpr size_t kHugePageBytes = 2 * kMiB;

// Rounds up.
constexpr size_t whole_huge_pages(size_t bytes) {
  return (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
}

// The least of MemAvailable and the room under each enclosing cgroup's limit. File cache counts as
// free, since the kernel gives it up. `root` is where /proc and /sys are found.
uint64_t available_ram_bytes(const std::filesystem::path& root = "/");

// An Error with both figures unless that much more RAM is available.
void require_ram(uint64_t needed_bytes, const std::filesystem::path& root = "/");

// Gives back the RAM of the whole pages between two addresses of a HostMemory. They read as zeros afterwards.
void discard_pages(void* begin, void* end);

// Anonymous memory for weights: zeroed, aligned to 2 MiB, in huge pages where the kernel has them, and
// left out of core dumps. It is untouched, so a page costs RAM only once it is written.
class HostMemory {
 public:
  HostMemory() = default;
  explicit HostMemory(size_t bytes);

  [[nodiscard]] uint8_t* data() const { return pages_.get(); }
  [[nodiscard]] size_t size() const { return pages_ ? pages_.get_deleter().bytes : 0; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(uint8_t* pages) const noexcept;
  };
  std::unique_ptr<uint8_t, Unmap> pages_;
};

}  // namespace strata
