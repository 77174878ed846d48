file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(strata_test_support STATIC ${sources})
target_link_libraries(strata_test_support PUBLIC strata_cpu_kernels strata_image strata_model strata_base strata_text)
