// Counts the RAM that requests hold, so that they stay within the RAM budget. They have kRequestRamBytes to
// themselves, and borrow the rest from what the weights leave, for which the prompt cache makes way.
//
// Any thread may call it. A lease belongs to one thread at a time.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace strata {

class RequestRam {
 public:
  // `borrowed_more` is called by a lease that has lowered unborrowed_bytes().
  explicit RequestRam(std::function<void()> borrowed_more) : borrowed_more_(std::move(borrowed_more)) {}

  // There is no limit at first.
  void allow_borrowing(uint64_t bytes) { borrowable_ = bytes; }
  // In coarse steps, so that it seldom changes.
  [[nodiscard]] uint64_t unborrowed_bytes() const { return left_beside(held_); }

 private:
  friend class RamLease;

  [[nodiscard]] uint64_t left_beside(uint64_t held) const;

  std::function<void()> borrowed_more_;
  std::atomic<uint64_t> held_ = 0;
  std::atomic<uint64_t> borrowable_ = UINT64_MAX;
};

class RamLease {
 public:
  // With null it counts nothing. It can grow to `assured_bytes` even where there is no room, so that large
  // requests cannot crowd out small ones.
  explicit RamLease(std::shared_ptr<RequestRam> ram = nullptr, uint64_t assured_bytes = 0)
      : ram_(std::move(ram)), assured_bytes_(assured_bytes) {}
  RamLease(RamLease&& other) noexcept
      : ram_(std::move(other.ram_)),
        assured_bytes_(other.assured_bytes_),
        bytes_(std::exchange(other.bytes_, 0)) {}
  ~RamLease() { resize(0); }

  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  // False, and no change, if there is no room to grow.
  bool resize(uint64_t bytes);

 private:
  std::shared_ptr<RequestRam> ram_;
  uint64_t assured_bytes_;
  uint64_t bytes_ = 0;
};

}  // namespace strata
