# Installs the units and the default configuration. They name the prefix, which `cmake --install --prefix` and
# CPack choose only now. `source` and `scratch` are folders that the caller sets.

cmake_policy(VERSION 3.25)

cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE prefix)
string(REGEX REPLACE "/$" "" prefix "${prefix}")
set(sysconfdir "${prefix}/etc")
if(prefix MATCHES "^(/usr|/usr/local)$")  # The system's own, where systemd looks for units.
  set(sysconfdir /etc)
endif()

file(GLOB units RELATIVE "${source}" "${source}/system/strata*" "${source}/user/strata*")
foreach(unit ${units})
  file(READ "${source}/${unit}" text)
  string(REPLACE @bindir@ "${prefix}/bin" text "${text}")
  string(REPLACE @sysconfdir@ "${sysconfdir}" text "${text}")
  string(REGEX REPLACE "[.]in$" "" unit ${unit})
  cmake_path(GET unit PARENT_PATH manager)
  # Through a file that is then removed: `sudo cmake --install` should leave none of root's in the build folder.
  file(WRITE "${scratch}/${unit}" "${text}")
  file(REMOVE "$ENV{DESTDIR}${prefix}/lib/systemd/${unit}")  # Else one written within a second counts as current.
  file(INSTALL "${scratch}/${unit}" DESTINATION "${prefix}/lib/systemd/${manager}")
endforeach()
file(REMOVE_RECURSE "${scratch}")

if(EXISTS "$ENV{DESTDIR}${sysconfdir}/strata/strata.toml")
  message(STATUS "Keeping: $ENV{DESTDIR}${sysconfdir}/strata/strata.toml")
else()
  file(INSTALL "${source}/strata.toml" DESTINATION "${sysconfdir}/strata")
endif()
