strata_library(strata_cpu_kernels strata_formats)

# -O3 vectorises loops.h, which it may only do if comparisons cannot trap.
set(avx2 -O3 -fno-trapping-math -mavx2 -mfma -mf16c)
set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512vnni -mavx512vbmi -mgfni -mprefer-vector-width=512)
set_source_files_properties(sampler.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(avx2.cpp PROPERTIES COMPILE_OPTIONS "${avx2}")
set_source_files_properties(avx512.cpp PROPERTIES COMPILE_OPTIONS "${avx512}")
