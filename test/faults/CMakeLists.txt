dapple_suite_program(faults_test
  deaths.cpp flow.cpp neighbours.cpp networks.cpp random_calls.cpp resources.cpp stops.cpp
  suspensions.cpp traffic.cpp)
target_sources(faults_test PRIVATE costs.cpp crowd.cpp datagram_losses.cpp datagram_networks.cpp
  registration.cpp)

set(shm "soft 1 netdev=lo")
set(tcp "soft 1 netdev=lo link=tcp")
set(program "$<TARGET_FILE:faults_test>")
dapple_adapter_test(NAME faults.shm ADAPTER ${shm} TIMEOUT 600 LABELS sanitize
  COMMAND ${program} --run_test=!networks)
dapple_adapter_test(NAME faults.shm-seccomp ADAPTER ${shm} TIMEOUT 600
  ENVIRONMENT DAPPLE_TEST_NO_CROSS_MEMORY=1 COMMAND ${program} --run_test=!networks)
dapple_adapter_test(NAME faults.shm-unprivileged ADAPTER ${shm} TIMEOUT 600
  COMMAND "${PROJECT_SOURCE_DIR}/test/support/unprivileged" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}"
          ${program} --run_test=!networks)
dapple_adapter_test(NAME faults.tcp ADAPTER ${tcp} TIMEOUT 600 LABELS sanitize
  COMMAND ${program} --run_test=!networks)
dapple_adapter_test(NAME faults.networks ADAPTER ${tcp} TIMEOUT 600
  COMMAND ${program} --run_test=networks)

foreach(device rxe0 siw0)
  dapple_guest_test(NAME faults.${device}
    ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1" DAPPLE_TEST_KILLS=14 DAPPLE_TEST_STORM=200
                DAPPLE_TEST_CYCLES=20 DAPPLE_TEST_CALLS=3000
    COMMAND ${program} --run_test=deaths,resources,random_calls,suspensions,flow)
endforeach()
# Both cases run on both devices, but each is slow to set up under emulation. Silence is noticed by
# the same socket on both, and only RoCE recovers from loss without TCP.
dapple_guest_test(NAME faults.loss.rxe0 ENVIRONMENT "DAPPLE_TEST_ADAPTER=rxe0 1" DAPPLE_TEST_LOSSY=20
  COMMAND ${program} --run_test=networks/five_percent*)
dapple_guest_test(NAME faults.silence.siw0 ENVIRONMENT "DAPPLE_TEST_ADAPTER=siw0 1"
  COMMAND ${program} --run_test=networks/a_silent_peer*,an_outage*)

# The sanitizers replace the same functions as the injector.
if(NOT DAPPLE_SANITIZE)
  add_library(injector SHARED injector.c)
  target_link_libraries(injector PRIVATE ${CMAKE_DL_LIBS})
  target_compile_options(injector PRIVATE -fno-builtin)
  set_target_properties(injector PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  dapple_suite_program(injection_test injection.cpp)
  target_link_libraries(injection_test PRIVATE injector)
  dapple_adapter_test(NAME injection.shm ADAPTER ${shm} TIMEOUT 600 COMMAND injection_test)
  dapple_adapter_test(NAME injection.tcp ADAPTER ${tcp} TIMEOUT 600 COMMAND injection_test)
  # Every call in turn takes minutes under emulation, so these two are samples.
  dapple_guest_test(NAME injection.rxe0
    ENVIRONMENT "DAPPLE_TEST_ADAPTER=rxe0 1" DAPPLE_TEST_NTH=13 DAPPLE_TEST_STRIDE=59
    COMMAND injection_test --run_test=!injection/any_send_may_fail)
  dapple_guest_test(NAME injection.sends.siw0 ENVIRONMENT "DAPPLE_TEST_ADAPTER=siw0 1"
    COMMAND injection_test --run_test=injection/any_send_may_fail)
endif()

add_executable(scale_bench "${PROJECT_SOURCE_DIR}/tools/bench/scale_bench.cpp"
                           "${PROJECT_SOURCE_DIR}/tools/bench/scale_load.cpp")
target_link_libraries(scale_bench PRIVATE test_support)
target_sources(scale_bench PRIVATE crowd.cpp "${PROJECT_SOURCE_DIR}/tools/bench/scale_costs.cpp")
add_dependencies(scale_bench dapple_provider)
add_test(NAME faults.scale COMMAND scale_bench 1000 200)
set_tests_properties(faults.scale PROPERTIES TIMEOUT 600)
