// Copies one card's part of the sequences between VRAM and RAM.
#pragma once

#include "engine/backend/cuda/bounce_buffer.h"
#include "engine/backend/cuda/device_model.h"
#include "engine/backend/cuda/vram_pool.h"
#include "engine/backend/row_checker.h"

namespace strata::cuda {

class Copier final : public backend::SequenceCopier {
 public:
  Copier(const DeviceModel& model, VramPool& pool, backend::RowChecker& lengths, RunJobs run_jobs);

  [[nodiscard]] uint64_t state_bytes() const override;
  [[nodiscard]] uint64_t history_bytes(int from, int to) const override;
  bool save_state(int sequence, std::span<uint8_t> bytes) override;
  bool save_history(int sequence, int from, int to, std::span<uint8_t> bytes) override;
  void load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) override;
  void resume(int sequence, int length, std::span<const uint8_t> state) override;

 private:
  // Of VRAM. In RAM they lie back to back.
  struct Region {
    uint8_t* start;
    size_t bytes;
    std::optional<Format> floats;  // empty for integers
  };

  using Regions = std::vector<Region>;

  [[nodiscard]] Regions state(int sequence, int length) const;
  [[nodiscard]] Regions history(int sequence, int from, int to) const;
  // The keys and values of `count` entries of a layer's cache.
  void add_entries(Regions& regions, int layer, size_t first, int count) const;
  static uint64_t bytes_of(const Regions& regions);
  static std::vector<std::span<uint8_t>> stretches_of(const Regions& regions);
  bool save(const Regions& regions, std::span<uint8_t> bytes);
  void load(const Regions& regions, std::span<const uint8_t> bytes);

  const DeviceModel& model_;
  VramPool& pool_;
  backend::RowChecker& lengths_;
  BounceBuffer buffer_;
  MappedMemory found_ = allocate_mapped(sizeof(int));
};

}  // namespace strata::cuda
