# The last release, built from the repository's history, against today's libraries.
if(DAPPLE_SANITIZE)
  return()
endif()

set(here "${CMAKE_CURRENT_SOURCE_DIR}")
set(release "${CMAKE_CURRENT_BINARY_DIR}/built")
add_test(NAME release.build
  COMMAND "${here}/build" ffe1297 "${release}" "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}")
set_tests_properties(release.build PROPERTIES
  FIXTURES_SETUP release SKIP_RETURN_CODE 77 TIMEOUT 1800)
dapple_guest_runs_after(release.build)

set(run "${here}/run" "${release}" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
add_executable(xrc_peer xrc_peer.c)
target_include_directories(xrc_peer PRIVATE "${PROJECT_SOURCE_DIR}/examples")
target_link_libraries(xrc_peer PRIVATE dat2)
dapple_strict(xrc_peer)

set(link_shm "soft 1 netdev=lo")
set(link_tcp "soft 1 netdev=lo link=tcp")
foreach(link shm tcp)
  add_test(NAME release.${link} COMMAND ${run} "${link_${link}}" --model $<TARGET_FILE:model_test>)
  set_tests_properties(release.${link} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
    ENVIRONMENT XRC_PEER=$<TARGET_FILE:xrc_peer>)
endforeach()
dapple_tests_use_host_ports()
set_property(TEST release.build PROPERTY RESOURCE_LOCK "")

dapple_guest_test(NAME release.rxe0 COMMAND ${run} "rxe0 1")
dapple_guest_test(NAME release.siw0 COMMAND ${run} "siw0 1" --no-datagrams)
set_property(TEST release.shm release.tcp release.rxe0 release.siw0
  APPEND PROPERTY FIXTURES_REQUIRED release)
