# Programs for scripts/bench; none is installed. scripts/bench-verbs compiles post_cost.c, and
# test/faults builds scale_bench, which uses the tests' helpers.
add_executable(bare_limits bare_limits.cpp)
target_link_libraries(bare_limits PRIVATE tool_support)
dapple_strict(bare_limits)

add_executable(cpp_bench cpp_bench.cpp cpp_bench_raw.cpp system_calls.cpp)
target_link_libraries(cpp_bench PRIVATE dat2 Boost::headers Threads::Threads)
dapple_strict(cpp_bench)

foreach(api dat1 dat2)
  add_executable(ping_pong_${api} ping_pong.c)
  target_link_libraries(ping_pong_${api} PRIVATE ${api})
  dapple_strict(ping_pong_${api})
endforeach()
target_compile_definitions(ping_pong_dat1 PRIVATE FOR_DAT_1)

add_custom_target(benchmarks)
add_dependencies(benchmarks bare_limits cpp_bench ping_pong_dat1 ping_pong_dat2)
add_subdirectory(patterns)
