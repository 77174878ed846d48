// Divides one block of memory among arrays. Going through the same steps with an arena that has no
// memory tells how large the block must be, so the memory plan cannot disagree with what is allocated.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/portable.h"

namespace strata {

class Arena {
 public:
  explicit Arena(uint8_t* memory = nullptr) : memory_(memory) {}

  // Aligned to a line of the GPU's caches, as its copies to shared memory should be. Null in an arena without
  // memory.
  template <class T>
  T* take(size_t count) {
    T* array = memory_ != nullptr ? reinterpret_cast<T*>(memory_ + used_bytes_) : nullptr;
    used_bytes_ += round_up(count * sizeof(T), size_t{128});
    return array;
  }

  [[nodiscard]] size_t used_bytes() const { return used_bytes_; }

 private:
  uint8_t* memory_;
  size_t used_bytes_ = 0;
};

}  // namespace strata
