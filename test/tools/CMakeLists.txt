# These run the real command. Python supplies a strict JSON parser, terminals and resource limits.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND OR NOT TARGET dapple_provider)
  if(DEFINED ENV{CI})
    message(FATAL_ERROR "The tests of the dapple command need Python 3.10")
  endif()
  message(WARNING "Python 3.10 is missing, so the dapple command is NOT TESTED")
  return()
endif()

foreach(shim faulty_dat faulty_transfers)
  add_library(${shim} MODULE ${shim}.c)
  target_link_libraries(${shim} PRIVATE dat_headers ${CMAKE_DL_LIBS})
  set_target_properties(${shim} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  dapple_strict(${shim})
endforeach()

add_executable(status_job status_job.c)
target_include_directories(status_job PRIVATE "${PROJECT_SOURCE_DIR}/examples")
target_link_libraries(status_job PRIVATE dat2 dat_headers)

set(python "${Python3_EXECUTABLE}" -B)
set(here "${CMAKE_CURRENT_SOURCE_DIR}")
set(settings "DAPPLE_BUILD=${PROJECT_BINARY_DIR}")

function(tool_test name script)
  add_test(NAME tools-${name} COMMAND ${python} "${here}/${script}")
  set_tests_properties(tools-${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${settings};${ARGN}")
endfunction()

foreach(area usage run status info doctor ping perf check hosts bench)
  tool_test(${area} test_${area}.py)
endforeach()

tool_test(status-tcp test_status.py "DAPPLE_TEST_ADAPTER=soft 1 netdev=lo link=tcp")
tool_test(ping-tcp test_ping.py "DAPPLE_TEST_ADAPTER=soft 1 netdev=lo link=tcp")
tool_test(perf-tcp test_perf.py "DAPPLE_TEST_ADAPTER=soft 1 netdev=lo link=tcp")

dapple_guest_test(NAME tools-rdma ENVIRONMENT ${settings} COMMAND ${python} "${here}/test_rdma.py")
foreach(device rxe0 siw0)
  dapple_guest_test(NAME tools-status-${device} ENVIRONMENT ${settings} "DAPPLE_TEST_ADAPTER=${device} 1"
    COMMAND ${python} "${here}/test_status.py" Figures)
endforeach()

dapple_tests_use_host_ports()
