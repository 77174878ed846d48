if(NOT STRATA_HAS_CUDA)
  return()
endif()

strata_test_program(bench_tower main.cpp)
target_link_libraries(bench_tower PRIVATE strata_cuda strata_backend strata_image)

strata_test_program(bench_tower_desktop $<TARGET_OBJECTS:bench_tower>)
target_link_libraries(bench_tower_desktop PRIVATE desktop_profile strata_cuda strata_backend strata_image)
