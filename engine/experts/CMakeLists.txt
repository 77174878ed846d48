strata_library(strata_experts strata_model strata_pool)

# Every expert's heat fades with every token. That loop is vectorised only if comparisons cannot trap.
set_source_files_properties(cache.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
