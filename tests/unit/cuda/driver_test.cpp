// How Strata starts on drivers and cards that the build was not made on. The CUDA runtime is a mock.
#include "engine/backend/cuda/driver.h"

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include "engine/backend/cuda/cuda_backend.h"
#include "engine/base/error.h"

namespace strata::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

struct MockSystem {
  int driver_version = cuda::kOldestDriverVersion;
  int capability = 86;
  cudaError_t context_status = cudaSuccess;
  cudaError_t kernel_status = cudaSuccess;
  std::string_view missing_function;
};

MockSystem mock;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker gives these names.
extern "C" {

cudaError_t __wrap_cudaDriverGetVersion(int* version) {
  *version = mock.driver_version;
  return cudaSuccess;
}

cudaError_t __wrap_cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t __wrap_cudaSetDevice(int /*ordinal*/) { return mock.context_status; }
cudaError_t __wrap_cudaGetLastError() { return cudaSuccess; }

cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return mock.kernel_status;
}

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*ordinal*/) {
  *value = which == cudaDevAttrComputeCapabilityMajor ? mock.capability / 10 : mock.capability % 10;
  return cudaSuccess;
}

// As cuda_runtime_api.h documents it.
cudaError_t __wrap_cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                                    unsigned long long /*flags*/,
                                                    cudaDriverEntryPointQueryResult* /*result*/) {
  if (static_cast<int>(version) > mock.driver_version) return cudaErrorInvalidValue;
  *function = name == mock.missing_function ? nullptr : &mock;
  return cudaSuccess;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace {

class CudaStart : public testing::Test {
 protected:
  CudaStart() { mock = {}; }
};

TEST_F(CudaStart, FindsItsFunctionsInADriverOlderThanTheToolkit) {
  mock.driver_version = 12000;  // older than any toolkit that builds this test
  EXPECT_NO_THROW(cuda::Driver{});
}

TEST_F(CudaStart, NamesAFunctionThatTheDriverLacks) {
  mock.missing_function = "cuMemMap";
  EXPECT_THAT([] { return cuda::Driver{}; },
              testing::ThrowsMessage<DeviceFault>(HasSubstr("lacks cuMemMap")));
}

TEST_F(CudaStart, TakesDriver580AndRefusesAnOlderOne) {
  EXPECT_EQ(cuda::cuda_obstacle({0}), "");
  mock.driver_version = 12090;
  EXPECT_THAT(cuda::cuda_obstacle({0}), AllOf(HasSubstr("CUDA 12.9"), HasSubstr("driver 580 or newer")));
}

// The kernels are loaded with the context, so either call may be the one that fails.
TEST_F(CudaStart, GivesBothWaysOutOfPtxThatIsNewerThanTheDriver) {
  for (cudaError_t* status : {&mock.context_status, &mock.kernel_status}) {
    mock = {.capability = 80};
    *status = cudaErrorUnsupportedPtxVersion;
    EXPECT_THAT(cuda::cuda_obstacle({0}),
                AllOf(HasSubstr("sm_80"), HasSubstr("driver is for CUDA 13.0"),
                      HasSubstr("update the driver"), HasSubstr("make CUDA_ARCHS=80")));
  }
}

TEST_F(CudaStart, SaysHowToBuildForACardWithoutCode) {
  for (const cudaError_t status :
       {cudaErrorNoKernelImageForDevice, cudaErrorJitCompilerNotFound, cudaErrorJitCompilationDisabled}) {
    mock = {.capability = 120, .kernel_status = status};
    EXPECT_THAT(cuda::cuda_obstacle({0}), HasSubstr("make CUDA_ARCHS=120"));
  }
}

TEST_F(CudaStart, DoesNotAdviseBuildingForACardThatIsTooOld) {
  mock = {.capability = 61, .kernel_status = cudaErrorNoKernelImageForDevice};
  EXPECT_EQ(cuda::cuda_obstacle({0}), "GPU 0 is sm_61, and Strata needs an RTX 20 card (sm_75) or newer");
}

}  // namespace
}  // namespace strata::test
