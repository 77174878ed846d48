strata_library(strata_loop strata_base strata_platform PkgConfig::libuv)
