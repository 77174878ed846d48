strata_library(strata_json strata_base)
target_link_libraries(strata_json PRIVATE simdjson::simdjson)
