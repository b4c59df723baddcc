dapple_test_program(unit_tests diagnostics_test.cpp key_file_test.cpp network_test.cpp settings_test.cpp)
target_link_libraries(unit_tests PRIVATE core dat2)
add_test(NAME unit COMMAND unit_tests)
set_tests_properties(unit PROPERTIES LABELS sanitize TIMEOUT 120)
