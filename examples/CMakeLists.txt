# The examples are built and run with the tests. They are installed as source.
option(BUILD_TESTING "Build the tests" ON)
if(NOT BUILD_TESTING)
  return()
endif()
enable_testing()

foreach(name send_recv rdma ud srq xrc)
  add_executable(example_${name} ${name}.c)
  target_link_libraries(example_${name} PRIVATE dat2)
  dapple_strict(example_${name})
  add_test(NAME example.${name} COMMAND example_${name})
  set_tests_properties(example.${name} PROPERTIES
    TIMEOUT 60 LABELS sanitize ENVIRONMENT "DAPL_DEVICE=soft 1 netdev=lo")
endforeach()

if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/cpp/CMakeLists.txt")
  add_subdirectory(cpp)
endif()

dapple_tests_use_host_ports()
