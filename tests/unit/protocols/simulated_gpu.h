// The memory behind the expert cache, VRAM and RAM, in which a slot holds just the number of its expert.
//
// Background copies land late and out of order, on a thread of their own. The slots are plain memory and that
// thread is paced by relaxed atomics alone, so ThreadSanitizer sees any slot that a step and a copy share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "engine/backend/expert_cache/residency.h"
#include "engine/base/error.h"
#include "tests/support/random.h"

namespace strata::test {

class SimulatedGpu final : public backend::CacheMemory {
 public:
  static constexpr uint64_t kUnit = 1 << 18;  // Experts' sizes are multiples of this.
  static constexpr int kNever = 1 << 30;

  SimulatedGpu(const backend::ExpertSizes& sizes, int most_slabs)
      : sizes_(sizes),
        slots_(most_slabs * sizes.slab_bytes / kUnit, -1),
        ram_(plan_ram_slabs(sizes, UINT64_MAX).back().end() / kUnit, -1),
        table_(sizes.experts()) {
    for (auto& entry : table_) entry = backend::kNoSlot;
  }

  ~SimulatedGpu() { hurried_ = true; }

  int room_slabs = kNever;
  std::atomic<int> most_delay_steps = 3;
  std::atomic<bool> broken = false;
  std::atomic<int> disk_delay_us = 0;
  std::atomic<bool> disk_fails = false;
  int blocking_copies = 0;

  void load(backend::Residency& residency) {
    residency.load_ram([&](std::span<const backend::Placed> experts) {
      fill_ram(experts, backend::ReadPriority::foreground);
    });
  }

  void fill_ram(std::span<const backend::Placed> experts, backend::ReadPriority /*priority*/) override {
    std::this_thread::sleep_for(std::chrono::microseconds(disk_delay_us.load(std::memory_order_relaxed)));
    for (const backend::Placed& placed : experts) {
      if (placed.from != backend::kNoSlot) {
        expect_whole({placed.expert, placed.from});
      } else if (disk_fails.load(std::memory_order_relaxed)) {
        std::ranges::fill(in_ram(placed), -1);
        throw Error("Input/output error");
      }
      std::ranges::fill(in_ram(placed), placed.expert);
    }
  }

  int resize(int slabs) override {
    if (slabs <= room_slabs) mapped_ = slabs;
    scribble(mapped_ * sizes_.slab_bytes, slots_.size() * kUnit);
    return mapped_;
  }

  void copy(std::span<const backend::Placed> experts) override {
    ++blocking_copies;
    for (const backend::Placed& placed : experts) write(placed);
  }

  void start_copy(std::span<const backend::Placed> experts, uint64_t batch,
                  std::atomic<uint64_t>& landed) override {
    if (broken) throw DeviceFault("the link is down");
    hurried_ = false;
    link_ =
        std::jthread([this, batch, &landed, left = std::vector(experts.begin(), experts.end())]() mutable {
          Random random(batch);
          const int due = steps_.load(std::memory_order_relaxed) + random.below(most_delay_steps + 1);
          while (!left.empty()) {
            std::swap(left[random.below(static_cast<int>(left.size()))], left.back());
            while (left.size() == 1 && steps_.load(std::memory_order_relaxed) < due &&
                   !hurried_.load(std::memory_order_relaxed)) {
              std::this_thread::yield();
            }
            write(left.back());
            table_[left.back().expert].store(left.back().slot, std::memory_order_release);
            left.pop_back();
          }
          landed.store(batch, std::memory_order_release);
        });
  }

  void check() override { hurried_.store(true, std::memory_order_relaxed); }

  // As prefill does to its scratch memory.
  void scribble(uint64_t from, uint64_t to) {
    for (uint64_t unit = from / kUnit; unit < to / kUnit; ++unit) slots_[unit] = -1;
  }

  // One decode step, in which every `fetch_every`-th miss comes over the link. Returns the hits.
  int step(backend::Residency& residency, std::span<const backend::ExpertId> chosen, int fetch_every = 2) {
    residency.begin_step();
    std::vector<std::vector<backend::Slot>> spares;
    for (int size_class = 0; size_class < std::ssize(sizes_.classes); ++size_class) {
      const auto offered = residency.spares(size_class);
      spares.emplace_back(offered.begin(), offered.end());
    }
    residency.make_ram_spares();
    residency.take_edits(
        [&](backend::Placed edit) { table_[edit.expert].store(edit.slot, std::memory_order_relaxed); });

    residency.while_stepping();
    int hits = 0;
    for (const backend::ExpertId expert : chosen) {
      if (const backend::Slot slot = table_[expert].load(std::memory_order_acquire);
          slot != backend::kNoSlot) {
        expect_whole({expert, slot});
        residency.record(expert, ExpertSource::resident);
        ++hits;
      } else if (const backend::Slot home = residency.ram().slot_of(expert); home == backend::kNoSlot) {
        read_from_disk(residency, expert);
      } else if (++misses_ % fetch_every != 0) {
        expect_in_ram({expert, home});
        residency.record(expert, ExpertSource::cpu);
      } else if (std::vector<backend::Slot>& free = spares[sizes_.class_of(expert)]; free.empty()) {
        residency.record(expert, ExpertSource::fetched);
      } else {
        write({expert, free.back(), home});
        residency.record(expert, ExpertSource::fetched, free.back());
        free.pop_back();
      }
    }
    residency.end_step(1);
    steps_.fetch_add(1, std::memory_order_relaxed);
    std::this_thread::yield();
    return hits;
  }

 private:
  [[nodiscard]] std::span<backend::ExpertId> units(backend::Placed placed) {
    return std::span(slots_).subspan(placed.slot / kUnit, sizes_.bytes_of(placed.expert) / kUnit);
  }

  [[nodiscard]] std::span<backend::ExpertId> in_ram(backend::Placed placed) {
    return std::span(ram_).subspan(placed.slot / kUnit, sizes_.bytes_of(placed.expert) / kUnit);
  }

  void write(backend::Placed placed) {
    expect_in_ram({placed.expert, placed.from});
    std::ranges::fill(units(placed), placed.expert);
  }

  void read_from_disk(backend::Residency& residency, backend::ExpertId expert) {
    const std::span<const backend::Slot> spares = residency.ram().spares(sizes_.class_of(expert));
    const backend::Placed read{expert, spares.empty() ? backend::kNoSlot : spares.front()};
    if (!spares.empty()) std::ranges::fill(in_ram(read), expert);
    residency.record_disk_read(read);
    residency.record(expert, ExpertSource::cpu);
  }

  void expect_in_ram(backend::Placed placed) {
    ASSERT_NE(placed.slot, backend::kNoSlot);
    for (const backend::ExpertId held : in_ram(placed)) ASSERT_EQ(held, placed.expert);
  }

  void expect_whole(backend::Placed placed) {
    ASSERT_LE(placed.slot + sizes_.bytes_of(placed.expert), mapped_ * sizes_.slab_bytes);
    for (const backend::ExpertId held : units(placed)) ASSERT_EQ(held, placed.expert);
  }

  backend::ExpertSizes sizes_;
  std::vector<backend::ExpertId> slots_;
  std::vector<backend::ExpertId> ram_;
  std::vector<std::atomic<backend::Slot>> table_;
  int mapped_ = 0;
  int misses_ = 0;
  std::atomic<int> steps_ = 0;
  std::atomic<bool> hurried_ = false;
  std::jthread link_;
};

}  // namespace strata::test
