dapple_test_program(cpp_tests checksum.cpp connection_test.cpp datagram_test.cpp stream_test.cpp
  threads_test.cpp)
target_link_libraries(cpp_tests PRIVATE dat2)
add_dependencies(cpp_tests dapple_provider)
# A gibibyte goes through it twice.
set_source_files_properties(checksum.cpp PROPERTIES COMPILE_OPTIONS -O2)
# The examples use only part of the headers, so the rest is checked for warnings here.
dapple_strict(cpp_tests)
if(DAPPLE_SANITIZE STREQUAL thread)
  # Asio's fences add nothing to the lock that its handlers pass through, and GCC warns of each.
  target_compile_definitions(cpp_tests PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
endif()

# The programs open the default adapter, so DAPL_DEVICE puts them on each device in turn.
set(link_shm "soft 1 netdev=lo")
set(link_tcp "soft 1 netdev=lo link=tcp")
set(small DAPPLE_TEST_STREAM_MIB=64 DAPPLE_TEST_PEERS=1000)
set(sizes "")
if(DAPPLE_SANITIZE)
  set(sizes ${small})
endif()

set(output_send_datagram "^hello\n$")
set(output_rdma_client "^read back: left by RDMA\nthe counter was 42\n$")
set(output_http "^200 you asked for /first\n200 you asked for /last\n$")
set(datagram_examples "${CMAKE_CURRENT_SOURCE_DIR}/test_examples.py"
  $<TARGET_FILE:example_key_value> $<TARGET_FILE:example_multicast>)

foreach(link shm tcp)
  set(device "DAPL_DEVICE=${link_${link}}")
  add_test(NAME cpp-${link} COMMAND cpp_tests)
  set_tests_properties(cpp-${link} PROPERTIES
    ENVIRONMENT "${device};${sizes}" LABELS sanitize TIMEOUT 600)
  add_test(NAME cpp-datagram-examples-${link} COMMAND ${datagram_examples})
  set_tests_properties(cpp-datagram-examples-${link} PROPERTIES ENVIRONMENT "${device}" TIMEOUT 300)
  foreach(example send_datagram rdma_client http)
    add_test(NAME cpp-example-${example}-${link}
      COMMAND "${expect_output}" 0 "${output_${example}}" $<TARGET_FILE:example_${example}>)
    set_tests_properties(cpp-example-${example}-${link} PROPERTIES
      ENVIRONMENT "${device}" TIMEOUT 60)
  endforeach()
endforeach()

# The exception carries the cause that the provider gave.
add_test(NAME cpp-open-failure COMMAND "${expect_output}" 1
  "\nkey_value: cannot open device 'soft 1 netdev=absent0': [^:]*absent0"
  $<TARGET_FILE:example_key_value> serve 0)
set_tests_properties(cpp-open-failure PROPERTIES
  ENVIRONMENT "DAPL_DEVICE=soft 1 netdev=absent0" TIMEOUT 60)

add_test(NAME cpp-bench COMMAND cpp_bench --quick)
set_tests_properties(cpp-bench PROPERTIES ENVIRONMENT "DAPL_DEVICE=${link_shm}" TIMEOUT 300)

foreach(device rxe0 siw0)
  dapple_guest_test(NAME cpp-${device} ENVIRONMENT "DAPL_DEVICE=${device} 1" ${small}
                    COMMAND cpp_tests)
  dapple_guest_test(NAME cpp-datagram-examples-${device} ENVIRONMENT "DAPL_DEVICE=${device} 1"
                    COMMAND ${datagram_examples})
endforeach()
dapple_guest_test(NAME cpp-beside-rstream ENVIRONMENT ROUNDS=1
  COMMAND "${PROJECT_SOURCE_DIR}/tools/bench/beside-rstream"
          $<TARGET_FILE:cpp_bench> rxe0 192.0.2.1)

# The program at the top of the manual's page is the one that is built and run above.
add_test(NAME cpp-manual WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" COMMAND sh -c
  "sed '1,/^```cpp$/d' docs/cpp-api.md | sed '/^```$/,$d' | diff - examples/cpp/send_datagram.cpp")
set_tests_properties(cpp-manual PROPERTIES TIMEOUT 10)

dapple_tests_use_host_ports()
