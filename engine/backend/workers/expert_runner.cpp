#include "engine/backend/workers/expert_runner.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace strata::backend {
namespace {

// A cache line of results, and some 25 KB of weights in a real expert: a few microseconds, which is long
// beside claiming a chunk and short beside the batch.
constexpr int kInnerChunkRows = kCacheLine / sizeof(float);

// Down rows are short, and claims of too few would queue for their cache line. Each thread gets about two
// chunks.
int down_chunk_rows(int rows, int threads) {
  return std::clamp(round_up(ceil_div(rows, 2 * threads), kInnerChunkRows), 64, 256);
}

void prefetch_rows(const Matrix& matrix, int first, int last, size_t most_bytes) {
  const uint8_t* start = matrix.row(first);
  const size_t bytes = std::min(matrix.row_bytes() * (last - first), most_bytes);
  for (size_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at, 0, 2);
}

// A null `bias` adds nothing.
void add_bias(float* values, const float* bias, int first, int count) {
  for (int i = 0; bias != nullptr && i < count; ++i) values[i] += bias[first + i];
}

}  // namespace

ExpertRunner::ExpertRunner(Pool& pool, const ExpertLimits& limits, cpu::Isa isa)
    : pool_(pool),
      kernels_(cpu::kernels_for(isa)),
      limits_(limits),
      quantized_in_(limits.inputs),
      input_stripes_(static_cast<size_t>(limits.inputs) * cpu::stripes_for(limits.width)),
      inner_(static_cast<size_t>(limits.tasks) * kMaxWindow * limits.inner_width / kInnerChunkRows),
      inner_rows_(limits.tasks),
      scratch_(pool.workers() + 1) {
  for (ThreadScratch& scratch : scratch_)
    scratch.stripes.resize(kMaxWindow * cpu::stripes_for(limits.inner_width));
}

uint64_t ExpertRunner::bytes(const ExpertLimits& limits, int threads) {
  const uint64_t stripes = static_cast<uint64_t>(limits.inputs) * cpu::stripes_for(limits.width) +
                           static_cast<uint64_t>(threads) * kMaxWindow * cpu::stripes_for(limits.inner_width);
  return stripes * sizeof(cpu::Stripe) + sizeof(float) * limits.tasks * kMaxWindow * limits.inner_width;
}

void ExpertRunner::run(std::span<const ExpertTask> tasks, const float* inputs) {
  assert(std::ssize(tasks) <= limits_.tasks);
  tasks_ = tasks;
  inputs_ = inputs;
  ++batch_;
  quantize_inputs();

  const int count = static_cast<int>(tasks.size());
  int inner_width = 0;
  for (int task = 0; task < count; ++task) {
    inner_width = std::max(inner_width, tasks[task].expert.gate.rows);
    inner_rows_[task].value.store(0, std::memory_order_relaxed);
  }
  assert(inner_width <= limits_.inner_width);
  const int inner_chunks = inner_width / kInnerChunkRows;
  const int down_rows = down_chunk_rows(count * limits_.width, pool_.active_workers() + 1);
  const int down_chunks = ceil_div(limits_.width, down_rows);
  pool_.run(count * (inner_chunks + down_chunks), [this, count, inner_chunks, down_chunks, down_rows](
                                                      int chunk, int thread) {
    if (chunk < count * inner_chunks)
      return run_inner_chunk(chunk / inner_chunks, chunk % inner_chunks * kInnerChunkRows);
    chunk -= count * inner_chunks;
    const int first = chunk % down_chunks * down_rows;
    run_down_chunk(chunk / down_chunks, first, std::min(first + down_rows, limits_.width), scratch_[thread]);
  });
}

void ExpertRunner::quantize_inputs() {
  for (const ExpertTask& task : tasks_) {
    assert(task.expert.gate.columns == limits_.width && task.expert.down.rows == limits_.width);
    if (is_float(task.expert.gate.format) && is_float(task.expert.up.format)) continue;
    for (const ExpertRow& row : std::span(task.rows).first(task.row_count)) {
      assert(row.input < limits_.inputs);
      if (std::exchange(quantized_in_[row.input], batch_) == batch_) continue;
      const size_t input = row.input;
      kernels_.quantize(inputs_ + input * limits_.width, limits_.width,
                        &input_stripes_[input * cpu::stripes_for(limits_.width)]);
    }
  }
}

float* ExpertRunner::inner(int task, int row) {
  return reinterpret_cast<float*>(inner_.data()) +
         (static_cast<size_t>(task) * kMaxWindow + row) * limits_.inner_width;
}

void ExpertRunner::run_inner_chunk(int task, int first) {
  const auto& [expert, row_count, rows, biases, down_row_stride] = tasks_[task];
  if (first >= expert.gate.rows) return;  // This expert is narrower than another.
  // So that the up rows do not start with a wait for RAM.
  prefetch_rows(expert.up, first, first + kInnerChunkRows, 1024);

  Line gates[kMaxWindow];
  Line ups[kMaxWindow];
  const auto multiply = [&](Matrix matrix, Line* results, std::span<const ExpertRow> inputs) {
    cpu::MatvecOperand products[kMaxWindow];
    for (size_t r = 0; r < inputs.size(); ++r) {
      const size_t input = inputs[r].input;
      products[r] = {inputs_ + input * limits_.width,
                     &input_stripes_[input * cpu::stripes_for(limits_.width)], results[r].values};
    }
    matrix.data = matrix.row(first);
    matrix.rows -= first;
    kernels_.multiply(matrix, 0, kInnerChunkRows, products, static_cast<int>(inputs.size()));
  };
  multiply(expert.gate, gates, std::span(rows).first(row_count));
  multiply(expert.up, ups, std::span(rows).first(row_count));
  for (int r = 0; r < row_count; ++r) {
    add_bias(gates[r].values, biases.gate, first, kInnerChunkRows);
    add_bias(ups[r].values, biases.up, first, kInnerChunkRows);
    kernels_.activate(limits_.activation, gates[r].values, ups[r].values, kInnerChunkRows);
    std::ranges::copy(gates[r].values, inner(task, r) + first);
  }
  inner_rows_[task].value.fetch_add(kInnerChunkRows, std::memory_order_release);
}

void ExpertRunner::run_down_chunk(int task, int first, int last, ThreadScratch& scratch) {
  const auto& [expert, row_count, rows, biases, down_row_stride] = tasks_[task];
  const int inner_width = expert.gate.rows;
  const int stripes = cpu::stripes_for(inner_width);
  if (scratch.batch != batch_ || scratch.task != task) {
    const std::atomic<int>& done = inner_rows_[task].value;
    const bool must_wait = done.load(std::memory_order_relaxed) != inner_width;
    if (down_row_stride == 0) prefetch_rows(expert.down, first, last, must_wait ? 32768 : 1024);
    if (!pool_.await(done, inner_width)) return;
    for (int r = 0; r < row_count && !is_float(expert.down.format); ++r) {
      kernels_.quantize(inner(task, r), inner_width, &scratch.stripes[r * stripes]);
    }
    scratch.batch = batch_;
    scratch.task = task;
  }
  cpu::MatvecOperand products[kMaxWindow];
  for (int r = 0; r < row_count; ++r)
    products[r] = {inner(task, r), &scratch.stripes[r * stripes], rows[r].output};
  if (down_row_stride == 0) {
    kernels_.multiply(expert.down, first, last, products, row_count);
  } else {
    for (int row = first; row < last; ++row) {
      for (int r = 0; r < row_count; ++r) products[r].output = rows[r].output + row;
      const Matrix alone{expert.down.data + row * down_row_stride, expert.down.format, inner_width, 1};
      kernels_.multiply(alone, 0, 1, products, row_count);
    }
  }
  for (int r = 0; r < row_count; ++r) add_bias(rows[r].output + first, biases.down, first, last - first);
}

}  // namespace strata::backend
