# The code whose threads talk to each other, compiled again under ThreadSanitizer.
strata_test(test_protocols strata_model strata_cpu_kernels strata_test_support)
file(GLOB sources CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/engine/backend/expert_cache/*.cpp ${PROJECT_SOURCE_DIR}/engine/backend/workers/*.cpp
  ${PROJECT_SOURCE_DIR}/engine/base/platform/task_thread.cpp ${PROJECT_SOURCE_DIR}/engine/model/gguf/direct_reader.cpp)
target_sources(test_protocols PRIVATE ${sources})
target_compile_options(test_protocols PRIVATE -fsanitize=thread -O1 -g1)
# In a unity build the libraries bring their own copies along. The first definition wins, which is the one here.
target_link_options(test_protocols PRIVATE -fsanitize=thread -Wl,--allow-multiple-definition)
