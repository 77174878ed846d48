# The code whose threads talk to each other, compiled again under ThreadSanitizer.
strata_test(test_protocols strata_model strata_cpu_kernels strata_test_support)
foreach(name experts/cache experts/flag_server experts/overlap experts/residency experts/slabs experts/store
             experts/swapper pool/expert_runner pool/pool)
  target_sources(test_protocols PRIVATE ${PROJECT_SOURCE_DIR}/engine/${name}.cpp)
endforeach()
target_compile_options(test_protocols PRIVATE -fsanitize=thread -O1 -g1)
target_link_options(test_protocols PRIVATE -fsanitize=thread)
