strata_test(test_kernels strata_cpu_kernels strata_test_support)

# A weak symbol in an object that was compiled for AVX could be linked into code that must run anywhere.
add_test(NAME SimdKernels.ShareNoFunctionWithBaselineCode
  COMMAND ${CMAKE_NM} --defined-only --extern-only
          "$<FILTER:$<TARGET_OBJECTS:strata_cpu_kernels>,INCLUDE,/avx[0-9]+[.]cpp>"
  COMMAND_EXPAND_LISTS)
set_tests_properties(SimdKernels.ShareNoFunctionWithBaselineCode PROPERTIES
  PASS_REGULAR_EXPRESSION "kAvx2Kernels.*kAvx512Kernels" FAIL_REGULAR_EXPRESSION " [TW] ")
