if(STRATA_HAS_CUDA)
  strata_test(test_gpu strata_cuda strata_cpu strata_test_support)
endif()
