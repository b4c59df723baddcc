option(DAPPLE_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
if(NOT DAPPLE_FUZZ)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "DAPPLE_FUZZ needs clang: configure with CC=clang CXX=clang++")
endif()

add_custom_target(fuzzers)

# dapple_fuzzer(NAME RUNS SOURCE...) builds bin/fuzz_NAME, as part of the target `fuzzers`, and a
# test that tries RUNS inputs, starting from corpus/NAME.txt. It compiles the sources listed, so that
# all of them are instrumented. Paths outside this folder start with ${PROJECT_SOURCE_DIR}.
function(dapple_fuzzer name runs)
  set(target fuzz_${name})
  set(sanitize -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  add_executable(${target} ${ARGN})
  target_include_directories(${target} PRIVATE
    "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/dapl" "${PROJECT_SOURCE_DIR}/dat/include")
  target_compile_options(${target} PRIVATE ${sanitize} -O1 -g -UNDEBUG)
  target_link_options(${target} PRIVATE ${sanitize})
  target_link_libraries(${target} PRIVATE base)
  add_dependencies(fuzzers ${target})
  add_test(NAME ${target} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run" $<TARGET_FILE:${target}>
    "${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name}.txt" -runs=${runs})
  set_tests_properties(${target} PROPERTIES LABELS fuzz TIMEOUT 300)
endfunction()

dapple_fuzzer(handshake 150000 handshake.cpp
  "${PROJECT_SOURCE_DIR}/cm/socket/handshake.cpp" "${PROJECT_SOURCE_DIR}/cm/socket/wire.cpp"
  "${PROJECT_SOURCE_DIR}/cm/socket/handshake_key.cpp" "${PROJECT_SOURCE_DIR}/cm/socket/key_proof.cpp")
target_link_libraries(fuzz_handshake PRIVATE cm)

dapple_fuzzer(dat_conf 10000 dat_conf.cpp
  "${PROJECT_SOURCE_DIR}/dat/conf/parse.cpp" "${PROJECT_SOURCE_DIR}/dat/conf/text.cpp")
target_include_directories(fuzz_dat_conf PRIVATE "${PROJECT_SOURCE_DIR}/dat/conf/include")
# The two link fuzzers drive a whole soft device, which is compiled once for both.
file(GLOB_RECURSE soft_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/dapl/device/soft/*.cpp")
add_library(fuzzed_soft OBJECT ${soft_sources} ../soft/rig.cpp)
target_include_directories(fuzzed_soft PUBLIC "${PROJECT_SOURCE_DIR}/dapl" "${PROJECT_SOURCE_DIR}/test")
target_compile_options(fuzzed_soft PRIVATE
  -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -O1 -g1)
target_link_libraries(fuzzed_soft PUBLIC cm_socket device_udp)
foreach(name frames ring)
  dapple_fuzzer(${name} 10000 ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzzed_soft)
endforeach()
