#include "engine/model/reader.h"

#include <gmock/gmock.h>

#include <atomic>
#include <vector>

#include "engine/base/error.h"

namespace strata::test {
namespace {

TEST(WeightReader, RunsEveryJobOnceAndReportsItsBytes) {
  for (const size_t count : {0, 1, 3, 1000}) {
    std::atomic<uint64_t> reported = 0;
    const WeightReader reader(
        plan_cpus(probe_machine()).allowed, [&](uint64_t bytes, uint64_t /*total*/) { reported += bytes; },
        7 * count);
    std::vector<int> runs(count);
    reader.run(count, [&](size_t job) {
      ++runs[job];
      return 7;
    });
    EXPECT_THAT(runs, testing::Each(1));
    EXPECT_EQ(reported, 7 * count);
  }
}

TEST(WeightReader, ThrowsAJobsErrorInTheCaller) {
  const WeightReader reader(plan_cpus(probe_machine()).allowed, {}, 0);
  const auto job = [](size_t index) -> uint64_t {
    if (index == 50) throw Error("the disk is gone");
    return 0;
  };
  EXPECT_THAT([&] { reader.run(100, job); }, testing::ThrowsMessage<Error>("the disk is gone"));
}

}  // namespace
}  // namespace strata::test
