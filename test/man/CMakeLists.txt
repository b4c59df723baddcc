add_test(NAME man-pages COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/test_pages.py" "${PROJECT_SOURCE_DIR}"
  "${PROJECT_BINARY_DIR}/man" "${CMAKE_C_COMPILER}")
set_tests_properties(man-pages PROPERTIES TIMEOUT 120)
