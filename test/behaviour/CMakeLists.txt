dapple_suite_program(behaviour_test
  adapters.cpp connections.cpp control.cpp
  datagrams.cpp dispatchers.cpp errors.cpp extensions.cpp habits.cpp
  leniencies.cpp misuse.cpp ordering.cpp progress.cpp regions.cpp service_points.cpp
  shared_queues.cpp transfers.cpp windows.cpp xrc.cpp)
target_sources(behaviour_test PRIVATE datagram_services.cpp)

target_sources(behaviour_test PRIVATE job_key.cpp)

set(program "$<TARGET_FILE:behaviour_test>")
dapple_adapter_test(NAME behaviour.shm ADAPTER "soft 1 netdev=lo" TIMEOUT 300 LABELS sanitize
  COMMAND ${program})
dapple_adapter_test(NAME behaviour.shm-seccomp ADAPTER "soft 1 netdev=lo" TIMEOUT 300
  LABELS sanitize ENVIRONMENT DAPPLE_TEST_NO_CROSS_MEMORY=1 COMMAND ${program})
dapple_adapter_test(NAME behaviour.shm-unprivileged ADAPTER "soft 1 netdev=lo" TIMEOUT 300
  COMMAND "${PROJECT_SOURCE_DIR}/test/support/unprivileged" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}"
          ${program})
dapple_adapter_test(NAME behaviour.tcp ADAPTER "soft 1 netdev=lo link=tcp" TIMEOUT 300
  LABELS sanitize COMMAND ${program})
dapple_adapter_test(NAME behaviour.ipv6 ADAPTER "soft 1 netdev=::1 link=tcp" TIMEOUT 300
  COMMAND ${program})

foreach(device rxe0 siw0)
  dapple_guest_test(NAME behaviour.${device} ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1"
    COMMAND ${program})
endforeach()
dapple_guest_test(NAME behaviour.xrc-profile ENVIRONMENT "DAPPLE_TEST_ADAPTER=rxe0 1"
  COMMAND ${with_profile} xrc,infiniband ${program} --run_test=xrc*)

# A sample, of what cm=rdma does in its own way. The whole suite passes too, but takes minutes.
set(sample
  adapters/attributes* connections/private_data* connections/a_reject* connections/a_client_that*
  connections/a_pending* connections/a_graceful_disconnect_first* connections/each_connection*
  service_points/a_full* extensions/immediate_data* habits/limits_are* habits/the_unsignalled*
  ordering/a_fenced* shared_queues/retiring* transfers/a_message_longer*)
list(JOIN sample ":" sample)
foreach(device rxe0 siw0)
  dapple_guest_test(NAME behaviour.rdma-cm.${device}
    ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1 cm=rdma" COMMAND ${program} --run_test=${sample})
endforeach()

# A sample of what test/profiles/under-each runs in full.
dapple_guest_test(NAME behaviour.infiniband ENVIRONMENT "DAPPLE_TEST_ADAPTER=rxe0 1"
  COMMAND ${with_profile} hfi1,infiniband ${program} --run_test=datagrams,extensions)
dapple_guest_test(NAME behaviour.irdma ENVIRONMENT "DAPPLE_TEST_ADAPTER=siw0 1"
  COMMAND ${with_profile} irdma ${program} --run_test=extensions)
