# The libraries that Strata links. scripts/setup installs them.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(simdjson REQUIRED)
find_package(Boost REQUIRED)
find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)

find_package(PkgConfig REQUIRED)
foreach(library hwloc libuv libsystemd libpcre2-8 libutf8proc libcurl libcrypto libedit zlib
    libjpeg libpng libwebpdemux)
  pkg_check_modules(${library} REQUIRED QUIET IMPORTED_TARGET ${library})
endforeach()
