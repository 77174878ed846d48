if(NOT STRATA_HAS_CUDA)
  return()
endif()

add_library(desktop_profile OBJECT desktop_profile.cpp)
target_link_libraries(desktop_profile PUBLIC strata_cuda)
foreach(function cudaStreamCreateWithFlags cudaDeviceReset cudaGetDeviceProperties cudaLaunchKernelExC
                 _ZN6strata3cpu8best_isaEv)
  target_link_options(desktop_profile INTERFACE -Wl,--wrap=${function})
endforeach()

strata_test_program(stratad_desktop $<TARGET_OBJECTS:stratad>)
target_link_libraries(stratad_desktop PRIVATE desktop_profile $<TARGET_PROPERTY:stratad,LINK_LIBRARIES>)
