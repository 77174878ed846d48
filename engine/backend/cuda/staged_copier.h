// Copies whole sequences: in RAM the stages' parts lie one after another.
#pragma once

#include "engine/backend/cuda/stage.h"

namespace strata::cuda {

class StagedCopier final : public backend::SequenceCopier {
 public:
  // `stages` must outlive it.
  explicit StagedCopier(Stages stages) : stages_(stages) {}

  [[nodiscard]] uint64_t state_bytes() const override;
  [[nodiscard]] uint64_t history_bytes(int from, int to) const override;
  bool save_state(int sequence, std::span<uint8_t> bytes) override;
  bool save_history(int sequence, int from, int to, std::span<uint8_t> bytes) override;
  void load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) override;
  void resume(int sequence, int length, std::span<const uint8_t> state) override;

 private:
  Stages stages_;
};

}  // namespace strata::cuda
