strata_library(strata_platform strata_base)
target_link_libraries(strata_platform PRIVATE PkgConfig::hwloc)
