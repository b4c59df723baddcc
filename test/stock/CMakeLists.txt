# The stock programs are not instrumented, so they cannot load sanitized libraries.
if(DAPPLE_SANITIZE OR NOT TARGET dapple_provider)
  return()
endif()

set(suite "${CMAKE_CURRENT_SOURCE_DIR}/stock-suite")
set(libdir "${PROJECT_BINARY_DIR}/lib")

function(stock_test name)
  add_test(NAME stock-${name} COMMAND "${suite}" ${ARGN})
  set_tests_properties(stock-${name} PROPERTIES LABELS stock SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()

function(stock_guest_test name)
  dapple_guest_test(NAME stock-${name} TIMEOUT 900 COMMAND "${suite}" ${ARGN})
endfunction()

set(dtest_and_dtestx "^dtestx?-")
# Stock's provider fails UD on RoCE, and dtestsrq with more than one connection.
set(stock_passes "^(dtest-|dtestx-rc|dtestcm-[pw]|dtestsrq-one|dapltest)")
# As a server it can also report a disconnect before a later ESTABLISHED, which dtestcm rejects.
string(REPLACE "dtestcm-[pw]|" "" stock_serves "${stock_passes}")

set(shm "soft 1 netdev=lo")
stock_test(shm --expect 30 "${libdir}" "${shm}")
stock_test(shm-debian-registry --expect 10 --debian-registry "${libdir}" "${shm}" "${dtest_and_dtestx}")
stock_test(shm-functional --expect 6 "${libdir}" "${shm}" "^functional")
stock_test(tcp --expect 30 "${libdir}" "${shm} link=tcp")
stock_test(veth-tcp --expect 30 --veth "${libdir}" "soft 1 link=tcp")
stock_test(veth-defaults --expect 30 --veth "${libdir}" "soft")

set(rxe --host 192.0.2.1 "${libdir}" "rxe0 1")
stock_guest_test(rxe --expect 30 ${rxe})
stock_guest_test(rxe-debian-registry --expect 2 --debian-registry ${rxe} "^(dtest-wait|dtestx-ud-8)")
stock_guest_test(rxe-functional --expect 6 ${rxe} "^functional")
stock_guest_test(rxe-stock-server --expect 14 --stock server ${rxe} "${stock_serves}")
stock_guest_test(rxe-stock-client --expect 16 --stock client ${rxe} "${stock_passes}")
foreach(side server client)
  dapple_guest_test(NAME stock-infiniband-${side} COMMAND ${with_profile} mlx4,infiniband
    "${suite}" --expect 2 --stock ${side} ${rxe} "^(dtest-wait|dtestx-rc)")
endforeach()
stock_guest_test(siw --expect 30 --no-atomics --host 198.51.100.1 "${libdir}" "siw0 1")

# Stock's rdma_cm provider. Its own races keep most of its programs out of CI: see
# docs/contributing.md, which has the commands for all of them.
set(rxe_cm --host 192.0.2.1 "${libdir}" "rxe0 1 cm=rdma")
stock_guest_test(rxe-ofa-server --expect 2 --stock server ${rxe_cm} "^(dtestx-rc|dapltest-mixed)")
stock_guest_test(rxe-ofa-client --expect 1 --stock client ${rxe_cm} "^dapltest-mixed")

dapple_suite_program(rdma_cm_test rdma_cm.cpp)
dapple_guest_test(NAME stock-rdma-cm.rxe0 ENVIRONMENT "DAPPLE_TEST_ADAPTER=rxe0 1 cm=rdma"
  COMMAND rdma_cm_test)
dapple_guest_test(NAME stock-rdma-cm.siw0 ENVIRONMENT "DAPPLE_TEST_ADAPTER=siw0 1 cm=rdma"
  COMMAND rdma_cm_test --run_test=libdaplofa)
