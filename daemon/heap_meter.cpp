#include "daemon/heap_meter.h"

#include <malloc.h>

#include <cstdlib>
#include <new>

#include "engine/base/units.h"

namespace strata::daemon {
namespace {

constexpr size_t kLeaseStepBytes = 256 * kKiB;
// The heap would keep the pages of a request that has freed so much.
constexpr size_t kTrimmedBytes = 32 * kMiB;

constinit thread_local HeapMeter* running_meter = nullptr;

void* allocate(size_t bytes) {
  HeapMeter* meter = running_meter;
  if (meter != nullptr) meter->reserve(bytes);
  void* block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  if (meter != nullptr) meter->add(static_cast<ptrdiff_t>(::malloc_usable_size(block)));
  return block;
}

void* allocate_or_null(size_t bytes) noexcept {
  try {
    return allocate(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void release(void* block) noexcept {
  if (running_meter != nullptr) running_meter->add(-static_cast<ptrdiff_t>(::malloc_usable_size(block)));
  std::free(block);
}

}  // namespace

HeapMeter::HeapMeter(RamLease& lease) : lease_(lease) { running_meter = this; }

HeapMeter::~HeapMeter() {
  running_meter = nullptr;
  if (lease_.bytes() > bytes_ + kTrimmedBytes) ::malloc_trim(0);
  lease_.resize(std::min<uint64_t>(bytes_, lease_.bytes()));
}

// The lease may allocate as it grows.
void HeapMeter::reserve(size_t bytes) {
  if (bytes_ + bytes <= lease_.bytes()) return;
  running_meter = nullptr;
  const bool fits = lease_.resize(bytes_ + bytes + kLeaseStepBytes);
  running_meter = this;
  if (!fits) throw std::bad_alloc();
}

}  // namespace strata::daemon

// A sanitizer has its own of each, so all are replaced.
void* operator new(size_t bytes) { return strata::daemon::allocate(bytes); }
void* operator new[](size_t bytes) { return strata::daemon::allocate(bytes); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return strata::daemon::allocate_or_null(bytes);
}
void* operator new[](size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return strata::daemon::allocate_or_null(bytes);
}
void operator delete(void* block) noexcept { strata::daemon::release(block); }
void operator delete[](void* block) noexcept { strata::daemon::release(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { strata::daemon::release(block); }
void operator delete[](void* block, size_t /*bytes*/) noexcept { strata::daemon::release(block); }
