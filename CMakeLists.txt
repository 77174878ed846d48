cmake_minimum_required(VERSION 3.25)
project(strata VERSION 0.1.0 LANGUAGES CXX)

option(STRATA_CUDA "Build the CUDA back end when nvcc is found" ON)
option(STRATA_TESTS "Build the tests and benchmarks" ON)
option(STRATA_WERROR "Treat compiler warnings as errors" OFF)
option(STRATA_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(STRATA_FUZZ "Build the fuzz targets, with those sanitizers. Needs Clang" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/parts.cmake)

strata_add_parts(kernels engine daemon ctl packaging)

if(STRATA_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  strata_add_parts(tests)
  if(STRATA_SANITIZE)  # No program can have both sanitizers.
    target_compile_options(test_protocols PRIVATE -fno-sanitize=thread)
    target_link_options(test_protocols PRIVATE -fno-sanitize=thread)
  endif()
endif()
