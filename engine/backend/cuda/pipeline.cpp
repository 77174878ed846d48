#include "engine/backend/cuda/pipeline.h"

#include <ranges>

#include "engine/base/units.h"

namespace strata::cuda {
namespace {

constexpr size_t kBufferBytes = 16 * kMiB;
// While the decode thread waits for another stage, it looks this often whether that has finished a layer.
constexpr std::chrono::milliseconds kPollPeriod{1};

}  // namespace

Pipeline::Pipeline(Stages stages, const CpuSet& housekeeping)
    : stages_(stages), buffer_(stages.size() > 1 ? allocate_mapped(kBufferBytes) : nullptr) {
  while (threads_.size() + 1 < stages.size()) threads_.emplace_back(housekeeping);
}

void Pipeline::expect(std::span<const Token> text, int from) {
  expected_text_.assign(text.begin(), text.end());
  expected_from_ = from;
}

bool Pipeline::read(std::span<const backend::Row> rows, const backend::Chunking& chunking,
                    const backend::Pause& pause) {
  std::vector<Chunk> chunks;
  for (Chunk rest = rows; !rest.empty(); rest = rest.subspan(chunks.back().size()))
    chunks.push_back(rest.first(chunking.first_pass(static_cast<int>(rest.size()))));
  const int sequence = rows.front().sequence;
  std::vector<size_t>& passed = passed_.try_emplace(sequence, stages_.size()).first->second;
  try {
    for (const OnGpu<Stage>& stage : stages_) stage->pool().hold(sequence, rows.back().position() + 1);
    while (true) {
      std::vector<Work> round = plan_round(chunks, passed);
      const bool paused = run_round(round, pause);
      for (const Work& work : std::views::reverse(round)) {
        const bool is_last = work.stage + 1 == stages_.size();
        if (!work.done || (!is_last && passed[work.stage + 1] < passed[work.stage])) continue;
        if (!is_last) hand_over(work);
        ++passed[work.stage];
      }
      if (passed.back() == chunks.size()) break;
      if (paused || pause()) return false;
    }
  } catch (...) {
    abandon(sequence);
    throw;
  }
  passed_.erase(sequence);
  expected_text_.clear();
  return true;
}

void Pipeline::abandon(int sequence) noexcept {
  passed_.erase(sequence);
  for (const OnGpu<Stage>& stage : stages_) stage->prefiller().abandon(sequence);
}

std::vector<Pipeline::Work> Pipeline::plan_round(std::span<const Chunk> chunks,
                                                 std::span<const size_t> passed) const {
  std::vector<Work> round;
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    const size_t next = passed[stage];
    if (next == (stage == 0 ? chunks.size() : passed[stage - 1])) continue;
    round.push_back({stage, chunks[next]});
    if (next + 1 < chunks.size()) {
      const Chunk after = chunks[next + 1];
      stages_[stage]->prefiller().read_ahead(after.back().text, after.front().position());
    } else if (!expected_text_.empty()) {
      stages_[stage]->prefiller().read_ahead(expected_text_, expected_from_);
    }
  }
  return round;
}

// `pause` is asked only after progress, since it also feeds the watchdog.
bool Pipeline::run_round(std::span<Work> round, const backend::Pause& pause) {
  std::atomic<bool> stopping = false;
  std::atomic<bool> advanced = false;
  const backend::Pause ask = [&] { return stopping = stopping || pause(); };
  const backend::Pause tell = [&] {
    advanced = true;
    return stopping.load();
  };
  const auto run = [&](Work& work, const backend::Pause& stops) {
    work.done = stages_[work.stage]->read(work.chunk, stops);
  };
  std::vector<std::future<void>> others;
  for (Work& work : round.subspan(1))
    others.push_back(threads_[others.size()].submit([&, own = &work] { run(*own, tell); }));
  const auto await_others = [&] {
    for (const std::future<void>& other : others) {
      while (other.wait_for(kPollPeriod) != std::future_status::ready) {
        if (advanced.exchange(false)) ask();
      }
    }
  };
  try {
    run(round.front(), ask);
  } catch (...) {
    stopping = true;
    await_others();
    throw;
  }
  await_others();
  for (std::future<void>& other : others) other.get();
  return stopping;
}

void Pipeline::hand_over(const Work& work) {
  const auto copy_on = [&](size_t stage, void* to, const void* from, size_t bytes) {
    cudaStream_t stream = stages_[stage]->model().gpu().stream();
    start_copy(to, from, bytes, stream);
    finish(stream);
  };
  const std::span<uint8_t> from = stages_[work.stage]->prefiller().hand_over(work.chunk.front().sequence);
  const std::span<uint8_t> to = stages_[work.stage + 1]->prefiller().take_over(work.chunk);
  for (size_t done = 0; done < from.size(); done += kBufferBytes) {
    const size_t bytes = std::min(kBufferBytes, from.size() - done);
    copy_on(work.stage, buffer_.get(), &from[done], bytes);
    copy_on(work.stage + 1, &to[done], buffer_.get(), bytes);
  }
}

}  // namespace strata::cuda
