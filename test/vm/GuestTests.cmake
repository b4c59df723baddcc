# Tests that need kernel RDMA devices run in a QEMU guest. A boot is costly, so one fixture runs
# them all, and each test then reports the output and the result that the fixture kept for it.

# dapple_guest_test(NAME name [TIMEOUT seconds] [ENVIRONMENT K=V...] COMMAND program argument...)
# As with add_test, the program may be a target, and generator expressions are expanded.
function(dapple_guest_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;TIMEOUT" "ENVIRONMENT;COMMAND")
  if(NOT arg_NAME MATCHES "^[A-Za-z0-9_.:+-]+$" OR NOT arg_COMMAND OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "dapple_guest_test needs a NAME that suits a file, and a COMMAND: ${ARGV}")
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()

  list(GET arg_COMMAND 0 program)
  set(command "")
  foreach(word IN LISTS arg_ENVIRONMENT arg_COMMAND)
    if(word STREQUAL program AND TARGET "${program}")
      set(word "$<TARGET_FILE:${program}>")
      set(program "")
    endif()
    string(REPLACE "'" "'\\''" word "${word}")
    string(APPEND command " '${word}'")
  endforeach()
  set(jobs "${PROJECT_BINARY_DIR}/test/guest")
  file(GENERATE OUTPUT "${jobs}/${arg_NAME}.job"
       CONTENT "cd '${CMAKE_CURRENT_BINARY_DIR}' && exec env${command}\n")
  set_property(GLOBAL APPEND_STRING PROPERTY DAPPLE_GUEST_LIST "${arg_NAME} ${arg_TIMEOUT}\n")

  add_test(NAME ${arg_NAME}
           COMMAND "${PROJECT_SOURCE_DIR}/test/vm/guest-tests" report "${PROJECT_BINARY_DIR}" ${arg_NAME})
  set_tests_properties(${arg_NAME} PROPERTIES
    LABELS guest FIXTURES_REQUIRED guest SKIP_RETURN_CODE 77 TIMEOUT 3600)
endfunction()

# Names a test that makes something for tests in the guest, and so must finish before it boots.
function(dapple_guest_runs_after test)
  set_property(GLOBAL APPEND PROPERTY DAPPLE_GUEST_AFTER ${test})
endfunction()

# Call once, after the last dapple_guest_test.
function(dapple_guest_fixture)
  get_property(tests GLOBAL PROPERTY DAPPLE_GUEST_LIST)
  file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/test/guest/list" CONTENT "${tests}")
  add_test(NAME guest-boot COMMAND "${PROJECT_SOURCE_DIR}/test/vm/guest-tests" boot "${PROJECT_BINARY_DIR}")
  get_property(earlier GLOBAL PROPERTY DAPPLE_GUEST_AFTER)
  set_tests_properties(guest-boot PROPERTIES DEPENDS "${earlier}"
    LABELS guest FIXTURES_SETUP guest SKIP_RETURN_CODE 77 TIMEOUT 3600 PROCESSORS 2)
endfunction()
