add_executable(stratad activation.cpp daemon.cpp main.cpp notify.cpp page_trap.cpp router.cpp tcp_listener.cpp
               watchdog.cpp)
target_link_libraries(stratad PRIVATE strata_api strata_control strata_settings PkgConfig::libsystemd)
