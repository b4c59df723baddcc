# What our libraries do to, and need of, the program that loads them. A sanitizer build has another
# runtime and other imports, so these are for plain builds.
if(DAPPLE_SANITIZE)
  return()
endif()

add_executable(process_job job.c)
target_link_libraries(process_job PRIVATE dat2 Threads::Threads)
add_dependencies(process_job dapple_provider)

set(here "${CMAKE_CURRENT_SOURCE_DIR}")
set(arguments "${PROJECT_BINARY_DIR}" "${CMAKE_C_COMPILER}")
foreach(suite Runtime Limits Valgrind Sanitizers)
  string(TOLOWER ${suite} name)
  add_test(NAME process.${name} COMMAND "${here}/test_host.py" ${arguments} ${suite})
  set_tests_properties(process.${name} PROPERTIES TIMEOUT 900)
endforeach()
dapple_guest_test(NAME process.rdma COMMAND "${here}/test_host.py" ${arguments} Rdma)

# Debug and instrumented code calls more of libc.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT DAPPLE_COVERAGE)
  add_test(NAME process.imports COMMAND "${here}/test_imports.py" "${PROJECT_BINARY_DIR}")
  set_tests_properties(process.imports PROPERTIES TIMEOUT 60)
endif()

dapple_tests_use_host_ports()
