dapple_test_program(cm_test
  active_test.cpp
  driver_test.cpp
  fixture.cpp
  handshake_test.cpp
  job_key_test.cpp
  passive_test.cpp
  load_test.cpp
  ports_test.cpp
  wire_test.cpp)

# The linker sends the manager's allocations and system calls through fault_test.cpp.
dapple_test_program(cm_fault_test fault_test.cpp fixture.cpp)
foreach(symbol _Znwm socket setsockopt getsockname bind listen accept4 connect send
               recv epoll_ctl ioctl)
  target_link_options(cm_fault_test PRIVATE "LINKER:--wrap=${symbol}")
endforeach()

foreach(program cm_test cm_fault_test)
  target_link_libraries(${program} PRIVATE cm_socket)
  target_link_options(${program} PRIVATE LINKER:--wrap=syslog,--wrap=__syslog_chk)
endforeach()

function(cm_test name)
  add_test(NAME cm.${name} COMMAND ${ARGN} --log_level=message)
  set_tests_properties(cm.${name} PROPERTIES LABELS sanitize TIMEOUT 300)
endfunction()

foreach(suite wire handshake driver active passive ports load job_key)
  cm_test(${suite} cm_test --run_test=${suite}_tests)
endforeach()
cm_test(faults cm_fault_test)
cm_test(exhaustion cm_test --run_test=exhaustion_tests)
set_tests_properties(cm.exhaustion PROPERTIES LABELS "")
