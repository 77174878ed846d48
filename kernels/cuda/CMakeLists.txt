if(STRATA_HAS_CUDA)
  strata_library(strata_cuda_kernels strata_formats CUDA::cudart_static)
endif()
