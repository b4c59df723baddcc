# Like stock's providers, it does not link to libdat2.
add_library(dat_test_provider MODULE provider.c)
target_link_libraries(dat_test_provider PRIVATE dat_headers)
set_target_properties(dat_test_provider PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

dapple_test_program(dat_test conf_test.cpp failing_new.cpp registry_test.cpp safety_test.cpp)
target_link_libraries(dat_test PRIVATE dat_conf dat_headers ${CMAKE_DL_LIBS})
target_compile_definitions(dat_test PRIVATE
  LIBDAT2="$<TARGET_LINKER_FILE:dat2>" TEST_PROVIDER="$<TARGET_FILE:dat_test_provider>")
if(DAPPLE_SANITIZE)
  target_compile_definitions(dat_test PRIVATE SHARED_RUNTIME)
endif()
set_target_properties(dat_test PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(dat_test dat2 dat_test_provider)
add_test(NAME dat.registry COMMAND dat_test)
set_tests_properties(dat.registry PROPERTIES TIMEOUT 120 LABELS sanitize)

add_executable(dat_probe probe.c)
target_link_libraries(dat_probe PRIVATE dat_headers ${CMAKE_DL_LIBS})

# These load the libraries into programs that have no sanitizer runtime.
if(NOT DAPPLE_SANITIZE)
  set(here "${CMAKE_CURRENT_SOURCE_DIR}")
  add_test(NAME dat.headers COMMAND "${here}/headers" "${PROJECT_SOURCE_DIR}/dat/include"
    "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}")
  add_test(NAME dat.abi COMMAND "${here}/abi.py" "${PROJECT_SOURCE_DIR}/dat/include"
    $<TARGET_FILE:dat2> "${CMAKE_C_COMPILER}")
  add_test(NAME dat.forms COMMAND "${here}/forms.py" $<TARGET_FILE:dat_probe> $<TARGET_FILE_DIR:dat2>
    "${PROJECT_SOURCE_DIR}/conf/dat.conf" "${CMAKE_C_COMPILER}")
  set_tests_properties(dat.headers dat.abi dat.forms PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endif()

dapple_tests_use_host_ports()
