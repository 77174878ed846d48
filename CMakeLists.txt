cmake_minimum_required(VERSION 3.25)
project(strata VERSION 0.1.0 LANGUAGES CXX)

option(STRATA_CUDA "Build the CUDA back end when nvcc is found" ON)
option(STRATA_TESTS "Build the tests and benchmarks" ON)
option(STRATA_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/parts.cmake)

strata_add_parts(kernels engine daemon ctl)

if(STRATA_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  strata_add_parts(tests)
endif()
