# What is installed: into a wheel, or under a prefix and from there into a Debian package.
if(SKBUILD)
  if(DEFINED ENV{WHEEL_PROCESSOR} AND built_sets MATCHES "=0")
    message(FATAL_ERROR "A wheel for others must hold every instruction set: ${built_sets}")
  endif()
  install(TARGETS ablegate DESTINATION ablegate)
  install(TARGETS accelerator DESTINATION ablegate/${accelerator_folder})
  install(TARGETS command DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set_target_properties(ablegate PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS command)
install(TARGETS ablegate ablegate_static EXPORT ablegate INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS accelerator DESTINATION ${CMAKE_INSTALL_LIBDIR}/${accelerator_folder})
install(FILES include/ablegate.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/ablegate)
write_basic_package_version_file(ablegate-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT ablegate NAMESPACE ablegate:: FILE ablegate-targets.cmake DESTINATION ${package_directory})
install(FILES cmake/ablegate-config.cmake ${PROJECT_BINARY_DIR}/ablegate-config-version.cmake
        DESTINATION ${package_directory})

# Paths are relative to the .pc file, as the prefix can still change when installing.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ablegate.pc.in ablegate.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ablegate.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ablegate project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The library, its header and the ablegate command.")
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
