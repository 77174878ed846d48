set(targets gguf http images json lark marked_replies mmproj prompts replies requests schemas templates)

if(NOT STRATA_FUZZ)
  # Never built. It tells the linters how to read these files.
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(fuzzers_for_lint OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(fuzzers_for_lint PRIVATE strata_api)
  set_target_properties(fuzzers_for_lint PROPERTIES UNITY_BUILD OFF)  # Each defines try_input.
  return()
endif()

# The parsers alone. The libraries that hold them would bring the whole engine, and triple the time to build.
set(patterns
  daemon/api/* daemon/http/wire engine/base/* engine/image/* engine/model/* engine/text/* kernels/formats/*
  engine/serve/reply/marker_search engine/serve/reply/reasoning_splitter engine/serve/reply/reply_parser
  engine/serve/images/image engine/serve/images/image_reader engine/serve/prompt_cache/blob engine/serve/prompt_cache/run_file
  engine/serve/request/request engine/serve/request/sampling_* engine/serve/served_model)
list(TRANSFORM patterns REPLACE .+ ${PROJECT_SOURCE_DIR}/\\0.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "/(topology|cpu_plan|ngrams)[.]cpp$")

add_library(strata_parsers STATIC ${sources} fuzz.cpp)
target_compile_options(strata_parsers PUBLIC -fsanitize=fuzzer-no-link)
target_precompile_headers(strata_parsers PRIVATE
  <algorithm> <chrono> <filesystem> <functional> <map> <memory> <optional> <span> <variant> <fmt/format.h>)
target_link_libraries(strata_parsers PUBLIC
  -fsanitize=fuzzer Boost::headers fmt::fmt simdjson::simdjson PkgConfig::libpcre2-8 PkgConfig::libutf8proc
  PkgConfig::zlib PkgConfig::libcrypto PkgConfig::libjpeg PkgConfig::libpng PkgConfig::libwebpdemux)

add_library(json_mutator OBJECT json_mutator.cpp)

add_custom_target(fuzzers)
foreach(name ${targets})
  strata_test_program(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE strata_parsers)
  target_precompile_headers(fuzz_${name} REUSE_FROM strata_parsers)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
target_link_libraries(fuzz_requests PRIVATE json_mutator)
target_link_libraries(fuzz_schemas PRIVATE json_mutator)
