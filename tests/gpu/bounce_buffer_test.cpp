#include "engine/backend/cuda/bounce_buffer.h"

#include "engine/base/platform/cpu_plan.h"
#include "engine/base/platform/memory.h"
#include "engine/base/platform/parallel_for.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

using GpuBounceBuffer = GpuTest;

TEST_F(GpuBounceBuffer, MovesEveryByteOfTheStretchesAndNoOtherInAnyNumberOfRounds) {
  constexpr size_t kGap = 13;
  constexpr size_t kVramBytes = 4 * kHugePageBytes;
  const size_t sizes[] = {1, 0, 2 * kHugePageBytes + 5, 4096, kHugePageBytes - 7};
  const auto run_jobs = [](int count, const auto& job) {
    parallel_for(plan_cpus(probe_machine()).allowed, count, job);
  };
  Random random(3);
  for (const size_t buffer_bytes : {size_t{70'001}, kHugePageBytes + 3, kVramBytes}) {
    const cuda::DeviceMemory vram = cuda::allocate_device(kVramBytes);
    std::vector<std::span<uint8_t>> stretches;
    std::vector<uint8_t> sent;
    std::vector<uint8_t> expected(kVramBytes);
    for (size_t at = 0; const size_t size : sizes) {
      at += kGap;
      stretches.emplace_back(vram.get() + at, size);
      for (size_t i = 0; i < size; ++i) sent.push_back(expected[at++] = 1 + random.below(255));
    }
    cuda::BounceBuffer buffer(gpu().stream(), buffer_bytes, run_jobs);

    buffer.upload(sent, stretches);
    std::vector<uint8_t> found(kVramBytes);
    ASSERT_EQ(cudaMemcpy(found.data(), vram.get(), kVramBytes, cudaMemcpyDeviceToHost), cudaSuccess);
    EXPECT_TRUE(found == expected) << buffer_bytes;

    std::vector<uint8_t> received(sent.size());
    cuda::BounceBuffer(gpu().stream(), buffer_bytes, run_jobs).download(stretches, received);
    EXPECT_TRUE(received == sent) << buffer_bytes;
  }
}

}  // namespace
}  // namespace strata::test
