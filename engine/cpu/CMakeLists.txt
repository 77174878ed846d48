strata_library(strata_cpu strata_experts strata_model strata_pool)

# GCC's -O2 does not vectorise a loop of unknown length.
set_source_files_properties(kv_codec.cpp vector_math.cpp PROPERTIES COMPILE_OPTIONS -O3)
