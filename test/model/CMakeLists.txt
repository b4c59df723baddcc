dapple_suite_program(model_test initiator.cpp lane.cpp memory.cpp model_test.cpp plan.cpp target.cpp)

set(program "$<TARGET_FILE:model_test>")
dapple_adapter_test(NAME model.shm ADAPTER "soft 1 netdev=lo" TIMEOUT 300 LABELS sanitize
  COMMAND ${program})
dapple_adapter_test(NAME model.shm-seccomp ADAPTER "soft 1 netdev=lo" TIMEOUT 300
  ENVIRONMENT DAPPLE_TEST_NO_CROSS_MEMORY=1 DAPPLE_MODEL_SEED=2 COMMAND ${program})
# Every tuning both ways, whatever this processor's own is.
dapple_adapter_test(NAME model.shm-tuned ADAPTER "soft 1 netdev=lo" TIMEOUT 300
  ENVIRONMENT DAPL_SHM_EAGER=1 DAPL_SHM_PREFETCH=1 DAPL_SHM_HAND_BACK=1 DAPL_SPLIT_COPIES=1
              DAPL_SHM_PLACE=1 DAPPLE_MODEL_SEED=4 COMMAND ${program})
dapple_adapter_test(NAME model.shm-untuned ADAPTER "soft 1 netdev=lo" TIMEOUT 300
  ENVIRONMENT DAPL_SHM_EAGER=0 DAPL_SHM_PREFETCH=0 DAPL_SHM_HAND_BACK=0 DAPL_SPLIT_COPIES=0
              DAPL_SHM_PLACE=0 DAPPLE_MODEL_SEED=5 COMMAND ${program})
dapple_adapter_test(NAME model.tcp ADAPTER "soft 1 netdev=lo link=tcp" TIMEOUT 300 LABELS sanitize
  ENVIRONMENT DAPPLE_MODEL_SEED=3 COMMAND ${program})
foreach(device rxe0 siw0)
  dapple_guest_test(NAME model.${device} ENVIRONMENT "DAPPLE_TEST_ADAPTER=${device} 1"
    COMMAND ${program})
endforeach()

# The checker must fail, for the right reason, on a DAT that breaks a promise.
add_library(model_saboteur MODULE saboteur.c)
target_link_libraries(model_saboteur PRIVATE dat_headers ${CMAKE_DL_LIBS})
function(expect_model_to_notice fault complaint)
  dapple_adapter_test(NAME model.notices-${fault} ADAPTER "soft 1 netdev=lo" TIMEOUT 300
    COMMAND "${expect_output}" 201 "DAPPLE_MODEL_SEED=1, round [0-9]+, .*${complaint}"
            env "LD_PRELOAD=$<TARGET_FILE:model_saboteur>" DAPPLE_SABOTAGE=${fault}
            ${program} --run_test=model/one_connection)
endfunction()
expect_model_to_notice(flipped-bit "the peer's step [0-9]+.*: byte 0 of")
expect_model_to_notice(extra-event "is out of turn")
expect_model_to_notice(lost-read "step [0-9]+.*: byte [0-9]+ of [0-9]+ is 0,")
expect_model_to_notice(swapped-segments ": byte [0-9]+ of")
