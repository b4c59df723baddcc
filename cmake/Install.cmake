# The installed tree. Its parts find each other by relative paths, so it can be moved.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/Dapple")

set_target_properties(dat_headers PROPERTIES EXPORT_NAME headers)
install(TARGETS dat1 dat2 dat_headers EXPORT DappleTargets)
install(DIRECTORY dat/include/ dat/cxx/ TYPE INCLUDE)
# The library itself is installed by its own folder.
install(TARGETS dapple_provider LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}" NAMELINK_ONLY)

file(RELATIVE_PATH library_from_command "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(dapple PROPERTIES INSTALL_RPATH "$ORIGIN/${library_from_command}")
install(TARGETS dapple)
install(FILES tools/dapple.bash DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions" RENAME dapple)

install(DIRECTORY docs examples DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/dapple"
  PATTERN man EXCLUDE PATTERN CMakeLists.txt EXCLUDE PATTERN .clang-tidy EXCLUDE)
install(FILES README.md DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/dapple" OPTIONAL)

configure_file(cmake/InstallConf.cmake.in InstallConf.cmake @ONLY)
install(SCRIPT "${PROJECT_BINARY_DIR}/InstallConf.cmake")

file(RELATIVE_PATH include_from_library "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
function(install_pkg_config library api)
  configure_file(cmake/library.pc.in ${library}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${library}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()
install_pkg_config(dat2 2.0)
install_pkg_config(dat 1.2)

write_basic_package_version_file(DappleConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT DappleTargets NAMESPACE Dapple:: DESTINATION "${package_dir}")
install(FILES cmake/DappleConfig.cmake "${PROJECT_BINARY_DIR}/DappleConfigVersion.cmake"
  DESTINATION "${package_dir}")
