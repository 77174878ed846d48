strata_library(strata_backend strata_cpu $<TARGET_NAME_IF_EXISTS:strata_cuda>)
