add_test(NAME layers COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/test_layers.py"
  "${PROJECT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}")
set_tests_properties(layers PROPERTIES TIMEOUT 300)
