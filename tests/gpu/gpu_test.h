// What the GPU tests share: a fixture that skips without a GPU, and arrays that both sides can reach.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "engine/backend/cuda/cuda_backend.h"
#include "engine/backend/cuda/gpu.h"

namespace strata::test {

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string obstacle = cuda::cuda_obstacle({0}); !obstacle.empty())
      GTEST_SKIP() << "needs a GPU: " << obstacle;
    // One for all the tests, and never destroyed, since a new context takes longer than most of them.
    static const auto* const kGpu = new cuda::Gpu(0);
    gpu_ = kGpu;
  }

  [[nodiscard]] const cuda::Gpu& gpu() const { return *gpu_; }
  [[nodiscard]] const cuda::LaunchContext& launch() const { return gpu_->launch(); }
  void finish() const { cuda::finish(gpu_->stream()); }

  // A copy in mapped memory that lasts as long as the test. Kernels may read a little past its end.
  template <class T>
  T* share(const std::vector<T>& values) {
    T* copy = zeros<T>(values.size());
    std::ranges::copy(values, copy);
    return copy;
  }

  template <class T>
  T* zeros(size_t count) {
    return reinterpret_cast<T*>(arrays_.emplace_back(cuda::allocate_mapped(count * sizeof(T) + 16)).get());
  }

  // Consecutive positions of sequence 0.
  cuda::Rows rows_from(int position, int count) {
    auto* info = zeros<cuda::RowInfo>(count);
    for (int row = 0; row < count; ++row) info[row] = {position + row, 0, row};
    return {info, count};
  }

 private:
  const cuda::Gpu* gpu_ = nullptr;
  std::vector<cuda::MappedMemory> arrays_;
};

template <class Parameter>
class GpuTestWith : public GpuTest, public testing::WithParamInterface<Parameter> {};

}  // namespace strata::test
