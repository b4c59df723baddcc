cmake_minimum_required(VERSION 3.20)
project(Dapple VERSION 0.1.0 DESCRIPTION "A uDAPL (DAT 2.0 and 1.2) provider" LANGUAGES C CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(BuildSettings)
include(Layers)

find_package(Threads REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)

add_subdirectory(base)
add_subdirectory(status)
add_subdirectory(dat)
add_subdirectory(cm)
add_subdirectory(dapl)
add_subdirectory(tools)
add_subdirectory(examples)

option(BUILD_TESTING "Build the tests and the benchmarks" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tools/bench)
  add_subdirectory(test)
endif()

include(Install)
include(ManPages)
include(Packages)
