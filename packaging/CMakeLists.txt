# What `cmake --install` installs, and the Debian package of it.

add_executable(fill_template command_help.cpp fill_template.cpp)
set_target_properties(fill_template PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fill_template PRIVATE strata_settings)

# Fills in a template, and installs the result under a path, compressed if that ends in .gz.
function(strata_install_filled template path)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${path})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  string(REGEX REPLACE "[.]gz$" "" plain ${output})
  if(NOT plain STREQUAL output)
    set(compress COMMAND gzip -9nf ${plain})
  endif()
  add_custom_command(OUTPUT ${output} DEPENDS fill_template stratactl ${template} VERBATIM
    COMMAND fill_template $<TARGET_FILE:stratactl> ${CMAKE_CURRENT_SOURCE_DIR}/${template} ${plain} ${compress})
  target_sources(installable PRIVATE ${output})
  install(FILES ${output} DESTINATION ${folder})
endfunction()

add_custom_target(installable ALL)
add_dependencies(installable stratad stratactl)
install(TARGETS stratad stratactl DESTINATION bin)  # Side by side, since `stratactl doctor` runs stratad.

strata_install_filled(man/stratactl.1.in share/man/man1/stratactl.1.gz)
strata_install_filled(man/strata.toml.5.in share/man/man5/strata.toml.5.gz)
strata_install_filled(man/stratad.8.in share/man/man8/stratad.8.gz)
strata_install_filled(completion/strata.bash.in share/bash-completion/completions/stratactl)
strata_install_filled(completion/strata.bash.in share/bash-completion/completions/stratad)
strata_install_filled(completion/strata.zsh.in share/zsh/site-functions/_strata)

install(FILES ${PROJECT_SOURCE_DIR}/README.md haproxy.cfg DESTINATION share/doc/strata)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/strata)

set(systemd ${PROJECT_SOURCE_DIR}/systemd)
install(FILES ${systemd}/sysusers.conf DESTINATION lib/sysusers.d RENAME strata.conf)
install(FILES ${systemd}/system/10-sandbox.conf DESTINATION lib/systemd/system/strata.service.d)
install(FILES ${systemd}/system/10-sandbox.conf DESTINATION lib/systemd/system/strata@.service.d)
install(CODE "set(source \"${systemd}\")\nset(scratch \"${CMAKE_CURRENT_BINARY_DIR}/units\")")
install(SCRIPT install_service.cmake)

# Debian's zsh reads site-functions under /usr/local only.
install(CODE [[
  if(CMAKE_INSTALL_PREFIX STREQUAL /usr AND EXISTS /etc/debian_version)
    file(MAKE_DIRECTORY $ENV{DESTDIR}/usr/share/zsh/vendor-completions)
    file(CREATE_LINK ../site-functions/_strata $ENV{DESTDIR}/usr/share/zsh/vendor-completions/_strata SYMBOLIC)
  endif()]])

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS  # whatever the builder's umask
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "The Strata project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "daemon that runs large mixture-of-experts models on one GPU")
set(CPACK_PACKAGE_DESCRIPTION "Strata keeps a language model's hot experts in GPU memory and the others in
RAM, and serves the OpenAI and Anthropic APIs. Without an NVIDIA driver it
runs on the CPU.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION misc)
# The CUDA runtime is linked in and looks for the driver itself, so neither is among these.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, systemd | systemd-standalone-sysusers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA CONFIGURE_DEPENDS debian/*)
include(CPack)
