if(STRATA_HAS_CUDA)
  add_library(gpu_mishap MODULE mishap.cpp)
  target_link_libraries(gpu_mishap PRIVATE CUDA::cuda_driver Threads::Threads)
  # The toolkit's libcuda is a stub, which must not be found in place of the driver's.
  set_target_properties(gpu_mishap PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/test-bin SKIP_BUILD_RPATH ON)
endif()
