file(GLOB sources CONFIGURE_DEPENDS *.cpp doctor/doctor.cpp library/*.cpp pull/*.cpp)
add_executable(stratactl ${sources})
target_link_libraries(stratactl PRIVATE
  strata_base strata_checks strata_cpu_kernels strata_formats strata_image strata_model strata_settings strata_text
  CLI11::CLI11 PkgConfig::libcurl PkgConfig::libcrypto PkgConfig::libedit)
