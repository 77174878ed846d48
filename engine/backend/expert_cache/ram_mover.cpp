#include "engine/backend/expert_cache/ram_mover.h"

#include "engine/base/error.h"
#include "engine/base/log.h"

namespace strata::backend {
namespace {

// A prompt waits for the batch, so that takes an SSD only about as long as a step: 14 MB of Flash are 5 ms at
// 3 GB/s.
constexpr int kBatchReads = 8;
// VRAM can replace no more of the experts that RAM lacks than are copied back. On a simulated trace of Flash
// with 32 GB, 8 cost 19% more misses.
constexpr int kBatchCopies = 32;
constexpr int kStepsPerRanking = 8;
constexpr int kStepsAfterFailure = 1024;

}  // namespace

void RamMover::begin_step() {
  if (cache_.holds_all()) return;
  if (landed_.valid() && landed_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  finish();
  if (steps_until_retry_ > 0) return void(--steps_until_retry_);
  batch_ = cache_.plan_moves(kBatchCopies, kBatchReads);
  if (!batch_.empty())
    landed_ = thread_.submit([this] { memory_.fill_ram(batch_, ReadPriority::background); });
}

void RamMover::while_stepping() {
  if (--steps_until_ranking_ > 0) return;
  steps_until_ranking_ = kStepsPerRanking;
  cache_.rank();
}

// No request needed the batch, so a failed read fails none.
void RamMover::finish() {
  if (!landed_.valid()) return;
  try {
    landed_.get();
    cache_.commit(batch_);
  } catch (const DeviceFault&) {
    throw;
  } catch (const std::exception& error) {
    log::warning("some experts stay on the disk: {}", error.what());
    cache_.cancel(batch_);
    steps_until_retry_ = kStepsAfterFailure;
  }
}

void RamMover::evacuate(std::vector<Placed> evicted) {
  fill_now(cache_.plan_evacuation(std::move(evicted)));
  steps_until_ranking_ = 0;
}

bool RamMover::refill() {
  cache_.rank();
  const int all = cache_.sizes().experts();
  const std::vector<Placed> moves = cache_.plan_moves(all, all);
  fill_now(moves);
  return !moves.empty();
}

void RamMover::fill_now(const std::vector<Placed>& experts) {
  if (experts.empty()) return;
  try {
    memory_.fill_ram(experts, ReadPriority::foreground);
  } catch (...) {
    cache_.cancel(experts);
    throw;
  }
  cache_.commit(experts);
}

}  // namespace strata::backend
