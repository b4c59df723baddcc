add_library(dat_headers INTERFACE)
target_include_directories(dat_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# libdat2 finds the installed dat.conf from its own place, so that the tree can be moved.
if(IS_ABSOLUTE "${CMAKE_INSTALL_SYSCONFDIR}" OR IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
  set(conf_from_library "${CMAKE_INSTALL_FULL_SYSCONFDIR}/dat.conf")
else()
  file(RELATIVE_PATH conf_from_library "/${CMAKE_INSTALL_LIBDIR}" "/${CMAKE_INSTALL_SYSCONFDIR}/dat.conf")
endif()

# Shared with the dapple command, so that it sees dat.conf exactly as the registry does.
add_library(dat_conf STATIC conf/dat1.cpp conf/locate.cpp conf/parse.cpp conf/text.cpp)
target_include_directories(dat_conf PUBLIC conf/include)
set_source_files_properties(conf/locate.cpp PROPERTIES
  COMPILE_DEFINITIONS DAPPLE_CONF_FROM_LIBRARY="${conf_from_library}")
target_link_libraries(dat_conf PRIVATE base)
dapple_strict(dat_conf)

add_library(dat2 SHARED
  api/data_calls.cpp
  api/object_calls.cpp
  api/registry_calls.cpp
  api/strerror.cpp
  registry/adapters.cpp
  registry/catalogue.cpp
  registry/library.cpp
  registry/overrides.cpp
  registry/process.cpp
  registry/providers.cpp
  registry/report.cpp
  registry/unload.cpp)
dapple_private_folders(dat2 api registry)
# The C++ API is for those who link to libdat2, and hidden from the layers below it.
target_include_directories(dat2 INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cxx>)
target_link_libraries(dat2 PUBLIC dat_headers PRIVATE dat_conf base private_runtime)
target_link_options(dat2 PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libdat2.map")
set_target_properties(dat2 PROPERTIES SOVERSION 2 LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/libdat2.map")
dapple_strict(dat2)

add_subdirectory(v1)
