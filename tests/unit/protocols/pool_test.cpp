#include "engine/backend/workers/pool.h"

#include <gmock/gmock.h>

#include <fstream>
#include <latch>
#include <set>

#include "engine/backend/workers/expert_runner.h"
#include "engine/base/error.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/base/platform/threads.h"
#include "tests/support/logits.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

using namespace backend;

// The allowed CPUs in turn. With more workers than CPUs, some are always late.
CpuSet cpus_for(int workers) {
  const CpuSet allowed = plan_cpus(probe_machine()).allowed;
  CpuSet cpus(workers);
  for (size_t i = 0; i < cpus.size(); ++i) cpus[i] = allowed[i % allowed.size()];
  return cpus;
}

// The threads that take part in a job which needs `needed` of them at once, and then has chunks for any.
std::set<int> threads_used(Pool& pool, int needed) {
  std::latch together(needed);
  std::vector<int> threads(needed + 1000);
  pool.run(static_cast<int>(threads.size()), [&](int chunk, int thread) {
    threads[chunk] = thread;
    if (chunk < needed) together.arrive_and_wait();
  });
  return {threads.begin(), threads.end()};
}

TEST(Pool, RunsEachChunkOfEachJobOnce) {
  for (const int workers : {0, 1, 4}) {
    Pool pool(cpus_for(workers));
    for (int job = 0; job < 20000; ++job) {
      std::vector<int> runs(job % 23);
      pool.run(job % 23, [&runs, job](int chunk, int /*thread*/) { runs[chunk] += job + 1; });
      ASSERT_EQ(std::ranges::count(runs, job + 1), job % 23);
    }
  }
}

TEST(Pool, PinsAndNamesItsWorkers) {
  const CpuSet cpus = cpus_for(2);
  const Pool pool(cpus);
  std::vector<CpuSet> masks;
  for (const ThreadInfo& thread : list_threads()) {
    if (thread.role == ThreadRole::worker) masks.push_back(thread.cpus);
  }
  EXPECT_THAT(masks, testing::UnorderedElementsAre(CpuSet{cpus[0]}, CpuSet{cpus[1]}));
}

TEST(Pool, UsesTheCallerAndJustTheActiveWorkers) {
  Pool pool(cpus_for(3));
  EXPECT_THAT(threads_used(pool, 4), testing::ElementsAre(0, 1, 2, 3));
  pool.set_active_workers(1);
  EXPECT_THAT(threads_used(pool, 2), testing::ElementsAre(0, 1));
  pool.set_active_workers(0);
  EXPECT_THAT(threads_used(pool, 1), testing::ElementsAre(0));
  pool.set_active_workers(99);
  EXPECT_EQ(pool.active_workers(), 3);
  EXPECT_THAT(threads_used(pool, 4), testing::ElementsAre(0, 1, 2, 3));
}

TEST(Pool, PutsIdleWorkersToSleepAndWakesThem) {
  Pool pool(cpus_for(2));
  for (const ThreadInfo& thread : list_threads()) {
    const auto is_asleep = [&] {
      std::string status;
      std::getline(std::ifstream(fmt::format("/proc/self/task/{}/stat", thread.id)), status);
      return status.find(") S ") != std::string::npos;
    };
    while (thread.role == ThreadRole::worker && !is_asleep()) std::this_thread::yield();
  }
  EXPECT_THAT(threads_used(pool, 3), testing::ElementsAre(0, 1, 2));
}

TEST(Pool, GivesUpOnAStalledWorker) {
  std::latch together(2);
  std::latch released(1);
  const auto stall = [&](int /*chunk*/, int thread) {
    together.arrive_and_wait();
    if (thread != 0) released.wait();
  };
  Pool pool(cpus_for(1), std::chrono::milliseconds(20));
  EXPECT_THROW(pool.run(2, stall), DeviceFault);
  released.count_down();
  EXPECT_THROW(pool.run(1, [](int, int) { ADD_FAILURE() << "a lost pool ran a job"; }), DeviceFault);
}

TEST(Pool, AbortEndsAChunksWait) {
  Pool pool(cpus_for(1), std::chrono::hours(1));
  const std::atomic<int> never = 0;
  const auto work = [&](int chunk, int /*thread*/) {
    if (chunk == 1) return pool.abort();
    EXPECT_FALSE(pool.await(never, 1));
  };
  EXPECT_THROW(pool.run(2, work), DeviceFault);
}

constexpr int kWidth = 256;

struct RandomExpert {
  RandomExpert(Random& random, Format inner_format, Format down_format, int inner)
      : gate(random, inner_format, kWidth, inner),
        up(random, inner_format, kWidth, inner),
        down(random, down_format, inner, kWidth) {}

  // One step after another, with the scalar kernels.
  std::vector<float> apply(const float* input) const {
    const cpu::Kernels& kernels = cpu::kernels_for(cpu::Isa::scalar);
    const auto times = [&](const Matrix& matrix, const float* vector) {
      std::vector<cpu::Stripe> stripes(cpu::stripes_for(matrix.columns));
      kernels.quantize(vector, matrix.columns, stripes.data());
      std::vector<float> result(matrix.rows);
      const cpu::MatvecOperand product{vector, stripes.data(), result.data()};
      kernels.multiply(matrix, 0, matrix.rows, &product, 1);
      return result;
    };
    std::vector<float> inner = times(gate.matrix, input);
    const std::vector<float> ups = times(up.matrix, input);
    for (size_t i = 0; i < inner.size(); ++i) inner[i] = exact::swiglu(inner[i], ups[i]);
    return times(down.matrix, inner.data());
  }

  RandomMatrix gate;
  RandomMatrix up;
  RandomMatrix down;
};

TEST(ExpertRunner, GivesTheScalarBitsForAnyBatchAndWorkers) {
  Random random(4);
  const RandomExpert experts[] = {{random, Format::IQ2_S, Format::Q2_0, 640},
                                  {random, Format::Q4_K, Format::Q6_K, 256},
                                  {random, Format::BF16, Format::IQ4_NL, 32},
                                  {random, Format::Q8_0, Format::F16, 96}};
  for (const int workers : {0, 1, 4}) {
    Pool pool(cpus_for(workers));
    ExpertRunner runner(pool, {.width = kWidth, .inner_width = 640, .tasks = 5});
    for (int batch = 0; batch < 24; ++batch) {
      const std::vector<float> inputs = random.floats(size_t{kMaxWindow} * kWidth);
      std::vector<ExpertTask> tasks(batch % 6);
      std::vector<float> outputs(tasks.size() * kMaxWindow * kWidth);
      std::vector<float> expected(outputs.size());
      for (size_t t = 0; t < tasks.size(); ++t) {
        const RandomExpert& expert = experts[random.below(std::size(experts))];
        tasks[t] = {{expert.gate.matrix, expert.up.matrix, expert.down.matrix}, 1 + random.below(kMaxWindow)};
        for (int r = 0; r < tasks[t].row_count; ++r) {
          const size_t at = (t * kMaxWindow + r) * kWidth;
          tasks[t].rows[r] = {random.below(kMaxWindow), &outputs[at]};
          std::ranges::copy(expert.apply(&inputs[tasks[t].rows[r].input * kWidth]), &expected[at]);
        }
      }
      runner.run(tasks, inputs.data());
      ASSERT_TRUE(identical(outputs, expected)) << workers << " workers, batch " << batch;
    }
  }
}

}  // namespace
}  // namespace strata::test
