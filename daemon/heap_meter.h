// Charges a lease with what this thread allocates while it reads a request or writes a reply.
//
// A request's size says little about that: text takes up to 36 times as much while it is tokenised, an image
// takes its pixels, and a short schema can make a large grammar. So stratad replaces operator new, which
// throws std::bad_alloc here once the lease cannot grow.
#pragma once

#include <algorithm>
#include <cstddef>

#include "engine/base/platform/request_ram.h"

namespace strata::daemon {

class HeapMeter {
 public:
  // It counts from nothing, whatever `lease` holds. The lease must outlive it.
  explicit HeapMeter(RamLease& lease);
  HeapMeter(const HeapMeter&) = delete;
  // Leaves in the lease what is still allocated.
  ~HeapMeter();

  // For operator new and delete.
  void reserve(size_t bytes);
  void add(ptrdiff_t bytes) { bytes_ = std::max<ptrdiff_t>(0, bytes_ + bytes); }

 private:
  RamLease& lease_;
  ptrdiff_t bytes_ = 0;
};

}  // namespace strata::daemon
