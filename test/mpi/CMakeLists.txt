# It replaces malloc, as the sanitizers do.
if(DAPPLE_SANITIZE)
  return()
endif()

dapple_suite_program(mpi_test
  communicator.cpp heap.cpp jobs.cpp registration_cache.cpp write_ring.cpp)
# The compiler must not turn the inside of calloc into a call of calloc.
target_compile_options(mpi_test PRIVATE -fno-builtin-malloc)

set(shm "soft 1 netdev=lo")
dapple_adapter_test(NAME mpi.shm ADAPTER ${shm} TIMEOUT 600 COMMAND mpi_test)
dapple_adapter_test(NAME mpi.shm-seccomp ADAPTER ${shm} TIMEOUT 600
  ENVIRONMENT DAPPLE_TEST_NO_CROSS_MEMORY=1 COMMAND mpi_test)
dapple_adapter_test(NAME mpi.tcp ADAPTER "${shm} link=tcp" TIMEOUT 600 COMMAND mpi_test)
foreach(device rxe0 siw0)
  dapple_guest_test(NAME mpi.${device}
    ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1" DAPPLE_TEST_ROUNDS=4
    COMMAND mpi_test --run_test=jobs/two_ranks,three_ranks)
endforeach()
