if(STRATA_HAS_CUDA)
  strata_test_program(bench_link_load main.cpp)
  target_link_libraries(bench_link_load PRIVATE CUDA::cudart_static)
endif()
