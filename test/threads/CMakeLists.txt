dapple_suite_program(threads_test domains.cpp endings.cpp isolation.cpp lane.cpp waiting.cpp)
# The provider has to find isolation.cpp's functions ahead of the C library's.
set_target_properties(threads_test PROPERTIES ENABLE_EXPORTS ON)

dapple_adapter_test(NAME threads.shm ADAPTER "soft 1 netdev=lo" TIMEOUT 300 LABELS sanitize
  COMMAND threads_test)
dapple_adapter_test(NAME threads.tcp ADAPTER "soft 1 netdev=lo link=tcp" TIMEOUT 300
  LABELS sanitize COMMAND threads_test)
foreach(device rxe0 siw0)
  dapple_guest_test(NAME threads.${device} ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1"
    COMMAND threads_test)
endforeach()
