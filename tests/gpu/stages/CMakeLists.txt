if(NOT STRATA_HAS_CUDA)
  return()
endif()

strata_test(test_gpu_stages strata_cuda strata_backend strata_test_support)
foreach(function cudaGetDeviceCount cudaSetDevice cudaDeviceReset cudaGetDeviceProperties cudaDeviceGetAttribute
                 cudaGetDriverEntryPointByVersion cudaStreamCreateWithFlags cudaEventCreateWithFlags
                 cudaGraphInstantiate cudaMalloc cudaFree cudaLaunchKernelExC cudaGraphLaunch cudaEventRecord
                 cudaStreamWaitEvent cudaStreamQuery cudaLaunchHostFunc cudaMemcpyAsync cudaMemsetAsync)
  target_link_options(test_gpu_stages PRIVATE -Wl,--wrap=${function})
endforeach()
