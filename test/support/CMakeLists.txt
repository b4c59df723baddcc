# Helpers over the public DAT API. They need no test framework.
add_library(test_support STATIC
  buffer.cpp check.cpp endpoint.cpp events.cpp node.cpp peer.cpp process.cpp)
target_include_directories(test_support PUBLIC "${PROJECT_SOURCE_DIR}/test")
target_link_libraries(test_support PUBLIC dat2 dat_headers Threads::Threads)
target_compile_options(test_support PRIVATE -O1)

add_library(suite_main OBJECT main.cpp skips.cpp)
target_link_libraries(suite_main PUBLIC test_support Boost::unit_test_framework)
target_compile_options(suite_main PUBLIC -O0)
target_compile_definitions(suite_main PRIVATE DAPPLE_COVERAGE=$<BOOL:${DAPPLE_COVERAGE}>)

# dapple_suite_program(NAME SOURCE...) builds bin/NAME from cases that include support/suite.hpp.
function(dapple_suite_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE suite_main)
  add_dependencies(${name} dapple_provider)
endfunction()

# dapple_adapter_test(NAME n ADAPTER a TIMEOUT s [LABELS l...] [ENVIRONMENT K=V...] COMMAND ...)
function(dapple_adapter_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;ADAPTER;TIMEOUT" "LABELS;ENVIRONMENT;COMMAND")
  list(APPEND arg_ENVIRONMENT "DAPPLE_TEST_ADAPTER=${arg_ADAPTER}")
  add_test(NAME ${arg_NAME} COMMAND ${arg_COMMAND})
  set_tests_properties(${arg_NAME} PROPERTIES
    TIMEOUT ${arg_TIMEOUT} LABELS "${arg_LABELS}" ENVIRONMENT "${arg_ENVIRONMENT}")
endfunction()
