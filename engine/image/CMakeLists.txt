strata_library(strata_image strata_base)
target_link_libraries(strata_image PRIVATE PkgConfig::libjpeg PkgConfig::libpng PkgConfig::libwebpdemux)

# GCC's -O2 does not vectorise a loop of unknown length.
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS -O3)
