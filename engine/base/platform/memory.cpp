#include "engine/base/platform/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <limits>

#include "engine/base/error.h"
#include "engine/base/platform/cgroup.h"
#include "engine/base/strings.h"

namespace strata {

uint64_t available_ram_bytes(const std::filesystem::path& root) {
  // A sandbox may hide /proc/meminfo. What is not known refuses nothing.
  const std::optional<uint64_t> kibibytes = labelled_number(root / "proc/meminfo", "MemAvailable:");
  const uint64_t bytes = kibibytes ? *kibibytes * kKiB : std::numeric_limits<uint64_t>::max();
  const std::optional<MemoryRoom> room = cgroup_memory_room(root);
  return room ? std::min(bytes, room->free_bytes) : bytes;
}

void require_ram(uint64_t needed_bytes, const std::filesystem::path& root) {
  const uint64_t available = available_ram_bytes(root);
  if (needed_bytes <= available) return;

  const std::optional<MemoryRoom> room = cgroup_memory_room(root);
  const std::string advice =
      room && room->free_bytes < needed_bytes
          ? fmt::format("raise the cgroup's limit of {} (MemoryMax=, or the container's)",
                        format_bytes(room->limit_bytes))
          : "close other programs";
  throw Error("the model needs {} of RAM, but {} is available; {}, or try a smaller quantization or context",
              format_bytes(needed_bytes), format_bytes(available), advice);
}

void discard_pages(void* begin, void* end) {
  size_t bytes = static_cast<uint8_t*>(end) - static_cast<uint8_t*>(begin);
  if (std::align(kSmallPageBytes, kSmallPageBytes, begin, bytes) != nullptr)
    ::madvise(begin, bytes - bytes % kSmallPageBytes, MADV_DONTNEED);
}

HostMemory::HostMemory(size_t bytes) {
  if (bytes == 0) return;
  // Map one page too many, and give back what lies before and after the aligned part.
  const size_t length = whole_huge_pages(std::min(bytes, std::numeric_limits<size_t>::max() / 2));
  void* mapping = ::mmap(nullptr, length + kHugePageBytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    const int number = errno;
    throw Error("cannot reserve {} of RAM: {}; check `ulimit -v`, or try a smaller quantization or context",
                format_bytes(bytes), errno_text(number));
  }
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = whole_huge_pages(address) - address;
  uint8_t* pages = static_cast<uint8_t*>(mapping) + lead;
  if (lead != 0) ::munmap(mapping, lead);
  ::munmap(pages + length, kHugePageBytes - lead);
  pages_ = {pages, Unmap{bytes}};

  // Advice only: a kernel without huge pages refuses the first, and the memory still works.
  ::madvise(pages, length, MADV_HUGEPAGE);
  ::madvise(pages, length, MADV_DONTDUMP);
}

void HostMemory::Unmap::operator()(uint8_t* pages) const noexcept {
  ::munmap(pages, whole_huge_pages(bytes));
}

}  // namespace strata
