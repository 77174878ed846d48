#include "engine/backend/cuda/staged_copier.h"

#include <utility>

namespace strata::cuda {
namespace {

template <class Byte>
std::span<Byte> take_first(std::span<Byte>& bytes, uint64_t count) {
  return std::exchange(bytes, bytes.subspan(count)).first(count);
}

}  // namespace

uint64_t StagedCopier::state_bytes() const {
  uint64_t bytes = 0;
  for (const OnGpu<Stage>& stage : stages_) bytes += stage->copier().state_bytes();
  return bytes;
}

uint64_t StagedCopier::history_bytes(int from, int to) const {
  uint64_t bytes = 0;
  for (const OnGpu<Stage>& stage : stages_) bytes += stage->copier().history_bytes(from, to);
  return bytes;
}

bool StagedCopier::save_state(int sequence, std::span<uint8_t> bytes) {
  return std::ranges::all_of(stages_, [&](const OnGpu<Stage>& stage) {
    return stage->copier().save_state(sequence, take_first(bytes, stage->copier().state_bytes()));
  });
}

bool StagedCopier::save_history(int sequence, int from, int to, std::span<uint8_t> bytes) {
  return std::ranges::all_of(stages_, [&](const OnGpu<Stage>& stage) {
    return stage->copier().save_history(sequence, from, to,
                                        take_first(bytes, stage->copier().history_bytes(from, to)));
  });
}

void StagedCopier::load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) {
  for (const OnGpu<Stage>& stage : stages_)
    stage->copier().load_history(sequence, from, to,
                                 take_first(bytes, stage->copier().history_bytes(from, to)));
}

void StagedCopier::resume(int sequence, int length, std::span<const uint8_t> state) {
  for (const OnGpu<Stage>& stage : stages_)
    stage->copier().resume(sequence, length, take_first(state, stage->copier().state_bytes()));
}

}  // namespace strata::cuda
