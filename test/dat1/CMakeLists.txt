# One program cannot name both versions of a function, so the DAT 2.0 side is a library of its own.
add_library(dat2_peer SHARED dat2_peer.cpp)
target_link_libraries(dat2_peer PRIVATE test_support)
target_compile_options(dat2_peer PRIVATE -O0)
set_target_properties(dat2_peer PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
add_executable(dat2_peer_process dat2_peer_main.cpp)
target_link_libraries(dat2_peer_process PRIVATE dat2_peer)

dapple_test_program(dat1_test consumer.cpp objects.cpp transfers.cpp)
target_link_libraries(dat1_test PRIVATE dat1 dat2_peer ${CMAKE_DL_LIBS})
target_compile_definitions(dat1_test PRIVATE DAT2_PEER_PROCESS="$<TARGET_FILE:dat2_peer_process>")
add_dependencies(dat1_test dapple_provider dat2_peer_process)

dapple_adapter_test(NAME dat1.shm ADAPTER "soft 1 netdev=lo" TIMEOUT 300 LABELS sanitize
  COMMAND $<TARGET_FILE:dat1_test>)
dapple_adapter_test(NAME dat1.tcp ADAPTER "soft 1 netdev=lo link=tcp" TIMEOUT 300
  COMMAND $<TARGET_FILE:dat1_test>)

# These load the libraries into programs that have no sanitizer runtime.
if(NOT DAPPLE_SANITIZE)
  set(here "${CMAKE_CURRENT_SOURCE_DIR}")
  add_executable(dat1_probe probe.c)
  target_link_libraries(dat1_probe PRIVATE dat1)
  add_test(NAME dat1.abi COMMAND "${here}/abi.py" "${PROJECT_SOURCE_DIR}/dat/include"
    $<TARGET_FILE:dat1> "${CMAKE_C_COMPILER}")
  add_test(NAME dat1.entries COMMAND "${here}/entries.py" "${PROJECT_BINARY_DIR}" "${CMAKE_C_COMPILER}")
  set_tests_properties(dat1.abi dat1.entries PROPERTIES TIMEOUT 300)
endif()

dapple_tests_use_host_ports()

foreach(device rxe0 siw0)
  dapple_guest_test(NAME dat1.${device} ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1" COMMAND dat1_test)
endforeach()
