strata_library(strata_base fmt::fmt Threads::Threads)
