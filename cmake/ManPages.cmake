# The section 3 pages, made from the reference in docs/. They are made as the build is configured,
# so that any build can be installed, whichever targets it has built.
find_program(AWK NAMES mawk gawk awk REQUIRED)

set(man3_folder "${PROJECT_BINARY_DIR}/man/man3")
set(man3_script "${PROJECT_SOURCE_DIR}/cmake/man-pages.awk")
set(man3_source "${PROJECT_SOURCE_DIR}/docs/extensions.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${man3_script}" "${man3_source}")

file(REMOVE_RECURSE "${man3_folder}")
file(MAKE_DIRECTORY "${man3_folder}")
execute_process(COMMAND "${AWK}" -v folder=. -f "${man3_script}" "${man3_source}"
  WORKING_DIRECTORY "${man3_folder}" COMMAND_ERROR_IS_FATAL ANY)

install(FILES tools/dapple.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(DIRECTORY "${man3_folder}" TYPE MAN)
install(FILES docs/man/dat.conf.5 DESTINATION "${CMAKE_INSTALL_MANDIR}/man5")
install(FILES docs/man/dapple.7 DESTINATION "${CMAKE_INSTALL_MANDIR}/man7")
