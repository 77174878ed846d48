if(STRATA_HAS_CUDA)
  strata_test_program(bench_bandwidth main.cu)
  target_link_libraries(bench_bandwidth PRIVATE CUDA::cudart_static)
endif()
