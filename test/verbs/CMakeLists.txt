# The logic that needs no device.
dapple_test_program(verbs_logic_test credit_pool_test.cpp gid_table_test.cpp)
target_link_libraries(verbs_logic_test PRIVATE device_verbs dat2)
add_test(NAME verbs.logic COMMAND verbs_logic_test)
set_tests_properties(verbs.logic PROPERTIES LABELS sanitize TIMEOUT 60)

find_library(IBVERBS_LIBRARY ibverbs REQUIRED)
find_library(RDMACM_LIBRARY rdmacm REQUIRED)
dapple_suite_program(verbs_test
  adapters.cpp addressing.cpp datagrams.cpp driver.cpp failures.cpp iwarp.cpp queues.cpp)
target_include_directories(verbs_test PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(verbs_test SYSTEM PRIVATE "${RDMA_CORE_INCLUDE_DIR}")
# The provider has to find the profiles' functions, and driver.cpp's, ahead of rdma-core's.
target_link_libraries(verbs_test PRIVATE
  rdma_profiles "${IBVERBS_LIBRARY}" "${RDMACM_LIBRARY}" ${CMAKE_DL_LIBS})
# driver.cpp looks rdma-core's functions up by name, so the linker sees no need for the libraries.
target_link_options(verbs_test PRIVATE LINKER:--no-as-needed)
set_target_properties(verbs_test PROPERTIES ENABLE_EXPORTS ON)
foreach(device rxe0 siw0)
  dapple_guest_test(NAME verbs.queues.${device} ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1"
    COMMAND verbs_test --run_test=queues)
  dapple_guest_test(NAME verbs.failures.${device} ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1"
    COMMAND verbs_test --run_test=failures)
  dapple_guest_test(NAME verbs.datagrams.${device} ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1"
    COMMAND verbs_test --run_test=adapter_datagrams)
endforeach()
dapple_guest_test(NAME verbs.datagrams.infiniband ENVIRONMENT "DAPPLE_TEST_ADAPTER=rxe0 1"
  COMMAND ${with_profile} infiniband $<TARGET_FILE:verbs_test> --run_test=adapter_datagrams)
dapple_guest_test(NAME verbs.iwarp ENVIRONMENT "DAPPLE_TEST_ADAPTER=siw0 1"
  COMMAND verbs_test --run_test=iwarp)

# profile_test(PROFILES DEVICE SUITE) runs a suite of adapters.cpp.
function(profile_test profiles device suite)
  dapple_guest_test(NAME verbs.${suite}.${device} ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1"
    COMMAND ${with_profile} ${profiles} $<TARGET_FILE:verbs_test> --run_test=${suite})
endfunction()
profile_test(irdma rxe0 irdma)
profile_test(irdma siw0 irdma)
profile_test(efa siw0 efa)
profile_test(qedr rxe0 qedr)
profile_test(bnxt_re rxe0 bnxt_re)
profile_test(cxgb4 siw0 cxgb4)
profile_test(mlx4,infiniband rxe0 mlx4)
profile_test(mthca,infiniband rxe0 mthca)
profile_test(mlx5,infiniband rxe0 infiniband)
profile_test(old_kernel rxe0 old_kernel)

# It changes the guest's interfaces, so it is the last to run there.
dapple_guest_test(NAME verbs.addressing ENVIRONMENT "DAPPLE_TEST_ADAPTER=rxe0 1"
  COMMAND verbs_test --run_test=addressing)
