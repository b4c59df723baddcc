find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS unit_test_framework)

add_library(test_main OBJECT main.cpp support/skips.cpp)
target_link_libraries(test_main PUBLIC Boost::unit_test_framework Threads::Threads)
target_include_directories(test_main PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
# Optimising test bodies costs minutes of build time and buys nothing.
target_compile_options(test_main PUBLIC -O0)

# dapple_test_program(NAME SOURCE...) builds bin/NAME from Boost.Test sources.
function(dapple_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_main)
endfunction()

# For a COMMAND whose output matters as well as its status: see the script.
set(expect_output "${CMAKE_CURRENT_SOURCE_DIR}/support/expect-output")
# Begins a guest test's COMMAND; the names of profiles and the program come next.
set(with_profile "${CMAKE_CURRENT_SOURCE_DIR}/profiles/with-profile" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")

include(vm/GuestTests.cmake)

add_subdirectory(layers)
add_subdirectory(man)
add_subdirectory(dat)
add_subdirectory(cm)
add_subdirectory(unit)
add_subdirectory(support)
add_subdirectory(profiles)
add_subdirectory(behaviour)
add_subdirectory(dat1)
add_subdirectory(model)
add_subdirectory(threads)
add_subdirectory(soft)
add_subdirectory(faults)
add_subdirectory(containers)
add_subdirectory(mpi)
add_subdirectory(process)
add_subdirectory(cpp)
add_subdirectory(tools)
add_subdirectory(stock)
add_subdirectory(release)
add_subdirectory(verbs)
add_subdirectory(fuzz)

dapple_guest_fixture()
