add_executable(stratad daemon.cpp main.cpp notify.cpp router.cpp tcp_listener.cpp)
target_link_libraries(stratad PRIVATE strata_api strata_control strata_settings PkgConfig::libsystemd)
