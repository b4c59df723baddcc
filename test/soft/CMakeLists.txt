dapple_test_program(soft_tests rig.cpp cross_memory.cpp advisor_test.cpp channel_test.cpp credits_test.cpp
                    datagram_test.cpp eager_test.cpp frames_test.cpp lock_test.cpp place_test.cpp policy_test.cpp poller_test.cpp
                    progress_test.cpp rejection_test.cpp ring_test.cpp share_test.cpp
                    tcp_burst_test.cpp tcp_watch_test.cpp xrc_test.cpp)
target_link_libraries(soft_tests PRIVATE core device_soft dat2)
target_link_options(soft_tests PRIVATE "LINKER:--wrap=poll,--wrap=epoll_ctl"
                    "LINKER:--wrap=_ZNSt6chrono3_V212steady_clock3nowEv"
                    "LINKER:--wrap=process_vm_readv,--wrap=process_vm_writev")
add_test(NAME soft COMMAND soft_tests)
set_tests_properties(soft PROPERTIES LABELS sanitize TIMEOUT 300)
# In a unity build GCC takes each file for a header, and objects to its private fixtures.
target_compile_options(soft_tests PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
