# Compiler settings for C++ and, where nvcc is found, CUDA.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")  # Assertions stay on: none is in an inner loop.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)  # Whole parts, so that a new file cannot make two others clash.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${STRATA_WERROR})
include_directories(${PROJECT_SOURCE_DIR})

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# Neither compiler may fuse a multiply with an add by itself: see kernels/exact.h.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=-ffp-contract=off>")

if(STRATA_SANITIZE OR STRATA_FUZZ)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS")
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all")
endif()

if(STRATA_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(STRATA_CUDA AND CMAKE_CUDA_COMPILER)
  set(STRATA_HAS_CUDA ON)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    # Machine code for every x86-64 card of CUDA 13.0, since a driver cannot compile a newer toolkit's PTX. A card runs
    # the code of a lower minor version too: RTX 40 that of sm_86, and B300 that of sm_100. The PTX is for later cards.
    set(CMAKE_CUDA_ARCHITECTURES "75-real;80-real;86-real;90-real;100-real;120" CACHE STRING "GPUs to build for")
  endif()
  enable_language(CUDA)
  # CMake 3.25.1 does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 20)
  find_package(CUDAToolkit 13.0 REQUIRED)
  message(STATUS "Building the CUDA back end for ${CMAKE_CUDA_ARCHITECTURES}")
elseif(STRATA_CUDA)
  message(NOTICE "nvcc was not found: this build runs on the CPU only")
else()
  message(NOTICE "STRATA_CUDA is off: this build runs on the CPU only")
endif()
