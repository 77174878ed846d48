// Computes a few experts on a pool as soon as possible, to the bits of kernels/exact.h.
//
// A batch is one job. Its first chunks are rows of the gate and up matrices, and its last ones rows of
// the down matrices, which prefetch their weights while they wait for their own expert's first chunks.
//
// Called by the thread that calls the pool. Allocates only in the constructor.
#pragma once

#include <array>
#include <span>

#include "engine/backend/backend.h"
#include "engine/backend/workers/pool.h"
#include "kernels/cpu/kernels.h"
#include "kernels/shapes.h"

namespace strata::backend {

struct ExpertRow {
  int input = 0;            // which of the batch's input vectors
  float* output = nullptr;  // receives down.rows values
};

struct ExpertTask {
  Expert expert;
  int row_count = 0;
  std::array<ExpertRow, kMaxWindow> rows;
  ExpertBiases biases;
  size_t down_row_stride = 0;  // in bytes, where down's rows do not lie back to back
};

// The largest batch that a runner takes.
struct ExpertLimits {
  int width = 0;        // of an input; the same for all experts
  int inner_width = 0;  // gate.rows
  int tasks = 0;
  int inputs = kMaxWindow;
  Activation activation = Activation::swiglu;
};

class ExpertRunner {
 public:
  // `pool` must outlive the runner.
  ExpertRunner(Pool& pool, const ExpertLimits& limits, cpu::Isa isa = cpu::best_isa());

  // The RAM that the constructor takes, with so many threads in the pool.
  static uint64_t bytes(const ExpertLimits& limits, int threads);

  // Input i is the limits.width values from inputs + i * limits.width. Only those that a task names are
  // read. Once this returns, a release store publishes the outputs. Throws DeviceFault as Pool::run does.
  void run(std::span<const ExpertTask> tasks, const float* inputs);

 private:
  struct alignas(kCacheLine) Counter {
    std::atomic<int> value = 0;
  };

  struct alignas(kCacheLine) Line {
    float values[kCacheLine / sizeof(float)];
  };

  // A thread quantises a task's inner vectors for itself, which is quicker than a second wait.
  struct alignas(kCacheLine) ThreadScratch {
    int task = -1;       // whose vectors `stripes` holds,
    uint64_t batch = 0;  // and in which batch
    std::vector<cpu::Stripe> stripes;
  };

  void quantize_inputs();
  void run_inner_chunk(int task, int first);
  void run_down_chunk(int task, int first, int last, ThreadScratch& scratch);
  [[nodiscard]] float* inner(int task, int row);

  Pool& pool_;
  const cpu::Kernels& kernels_;
  ExpertLimits limits_;
  std::span<const ExpertTask> tasks_;
  const float* inputs_ = nullptr;
  uint64_t batch_ = 0;
  std::vector<uint64_t> quantized_in_;  // by input: the last batch that quantised it
  std::vector<cpu::Stripe> input_stripes_;
  std::vector<Line> inner_;          // activation(gate . x, up . x), by task and row
  std::vector<Counter> inner_rows_;  // by task: how many of its gate's rows are done
  std::vector<ThreadScratch> scratch_;
};

}  // namespace strata::backend
