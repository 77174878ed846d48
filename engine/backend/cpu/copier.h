// Copies sequences out of the CPU back end's memory, and back.
#pragma once

#include <span>

#include "engine/backend/cpu/sequence_memory.h"
#include "engine/backend/row_checker.h"

namespace strata::cpu {

class Copier final : public backend::SequenceCopier {
 public:
  // What is passed by reference must outlive it.
  Copier(const model::Shape& shape, int context, SequenceMemory& memory, backend::RowChecker& lengths)
      : shape_(shape),
        context_(context),
        memory_(memory),
        sequences_(memory.sequences()),
        lengths_(lengths) {}

  [[nodiscard]] uint64_t state_bytes() const override;
  [[nodiscard]] uint64_t history_bytes(int from, int to) const override;
  bool save_state(int sequence, std::span<uint8_t> bytes) override;
  bool save_history(int sequence, int from, int to, std::span<uint8_t> bytes) override;
  void load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) override;
  void resume(int sequence, int length, std::span<const uint8_t> state) override;

 private:
  // Calls `visit(bytes, format)` for each contiguous piece of those positions' history.
  template <class Visit>
  void each_piece(const Sequence& sequence, int from, int to, const Visit& visit) const;
  // The same for the sliding layers' windows in a sequence of that length. They are part of its state.
  template <class Visit>
  void each_window_piece(const Sequence& sequence, int length, const Visit& visit) const;

  const model::Shape& shape_;
  int context_;
  SequenceMemory& memory_;
  std::span<const Sequence> sequences_;
  backend::RowChecker& lengths_;
};

}  // namespace strata::cpu
