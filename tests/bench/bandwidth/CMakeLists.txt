# Only the comparison runs it, whose peer needs cuBLAS too.
if(STRATA_HAS_CUDA AND TARGET CUDA::cublas)
  strata_test_program(bench_bandwidth main.cu)
  target_link_libraries(bench_bandwidth PRIVATE CUDA::cudart_static CUDA::cublas)
endif()
