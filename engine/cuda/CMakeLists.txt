if(STRATA_HAS_CUDA)
  strata_library(strata_cuda strata_experts strata_cuda_kernels)
  target_compile_definitions(strata_cuda PUBLIC STRATA_HAS_CUDA)
endif()
