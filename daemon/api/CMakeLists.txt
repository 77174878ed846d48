strata_library(strata_api strata_serve strata_http strata_base)
target_link_libraries(strata_api PRIVATE PkgConfig::libcrypto)
