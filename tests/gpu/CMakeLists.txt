if(NOT STRATA_HAS_CUDA)
  return()
endif()

set(libraries strata_cuda strata_backend strata_test_support -Wl,--wrap=cudaHostRegister)
strata_test(test_gpu ${libraries})

strata_test_program(test_gpu_desktop $<TARGET_OBJECTS:test_gpu>)
target_link_libraries(test_gpu_desktop PRIVATE desktop_profile GTest::gmock GTest::gtest_main ${libraries})

# The same tests with the kernels as PTX for older cards, which any newer card can run.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
foreach(architecture 75 86)
  strata_test_program(test_gpu_ptx${architecture} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:test_gpu> ${kernels})
  target_link_libraries(test_gpu_ptx${architecture} PRIVATE GTest::gmock GTest::gtest_main ${libraries})
  set_target_properties(test_gpu_ptx${architecture} PROPERTIES CUDA_ARCHITECTURES ${architecture}-virtual)
endforeach()
