strata_library(strata_http strata_base strata_loop Boost::headers)
