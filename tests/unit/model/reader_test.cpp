#include "engine/model/reader.h"

#include <gmock/gmock.h>
#include <pthread.h>

#include <atomic>
#include <thread>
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

TEST(WeightReader, TheCallerDoesTheJobsIfNoThreadCanStart) {
  const WeightReader reader(plan_cpus(probe_machine()).allowed, {}, 0);
  pthread_attr_t usual;
  pthread_attr_t impossible;
  ASSERT_EQ(::pthread_getattr_default_np(&usual), 0);
  ASSERT_EQ(::pthread_attr_init(&impossible), 0);
  ASSERT_EQ(::pthread_attr_setstacksize(&impossible, size_t{1} << 60), 0);
  ASSERT_EQ(::pthread_setattr_default_np(&impossible), 0);

  std::vector<std::thread::id> done_by(100);
  EXPECT_NO_THROW(reader.run(done_by.size(), [&](size_t job) {
    done_by[job] = std::this_thread::get_id();
    return 0;
  }));
  ::pthread_setattr_default_np(&usual);
  ::pthread_attr_destroy(&usual);
  ::pthread_attr_destroy(&impossible);
  EXPECT_THAT(done_by, testing::Each(std::this_thread::get_id()));
}

}  // namespace
}  // namespace strata::test
