# Language level, warnings, sanitizers and output layout, shared by every target.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The documented layout is lib/, not lib64/ or a multiarch folder. A value from the command line
# must not pass through set(CACHE PATH), which would make it absolute, under the current folder.
if(NOT DEFINED CMAKE_INSTALL_LIBDIR)
  set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Library folder under the prefix")
endif()
include(GNUInstallDirs)

# The build tree has the shape of an installed one, so programs run from either.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

option(DAPPLE_WERROR "Treat compiler warnings in the source as errors" OFF)
set(DAPPLE_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

if(DAPPLE_SANITIZE)
  add_compile_options(-fsanitize=${DAPPLE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${DAPPLE_SANITIZE})
  # The same checks as calls, which compile sooner.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
endif()

# Turns on DAPPLE_ASSERT (base/assert.hpp).
if(DAPPLE_SANITIZE OR DAPPLE_FUZZ OR CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_compile_definitions(DAPPLE_ASSERTIONS)
endif()

option(DAPPLE_COVERAGE "Count the product's lines for gcov" OFF)
if(DAPPLE_COVERAGE)
  add_link_options(--coverage)
endif()

# Turns on the project's warnings for one product target, and line counts if they are wanted.
function(dapple_strict target)
  if(DAPPLE_COVERAGE)
    target_compile_options(${target} PRIVATE --coverage -fprofile-update=atomic)
  endif()
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wconversion $<$<BOOL:${DAPPLE_WERROR}>:-Werror>)
endfunction()

# Call last in a folder whose tests listen on this host's loopback, so that no two of them run at
# once and answer each other's connects. The other tests make a network namespace.
function(dapple_tests_use_host_ports)
  get_property(tests DIRECTORY PROPERTY TESTS)
  set_property(TEST ${tests} APPEND PROPERTY RESOURCE_LOCK host-ports)
endfunction()
