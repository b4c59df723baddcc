file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(dapple_provider SHARED ${sources})
target_link_libraries(dapple_provider PRIVATE core private_runtime)
set_target_properties(dapple_provider PROPERTIES
  OUTPUT_NAME dapple
  SOVERSION 2
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# nodelete: stale handles point into the library, and fork handlers stay registered.
target_link_options(dapple_provider PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete")
dapple_strict(dapple_provider)

install(TARGETS dapple_provider LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}" NAMELINK_SKIP)
