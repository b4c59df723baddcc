# Linked statically, so that an installed dapple needs no particular Boost.
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS program_options)

# Only timed loops take the build's full optimisation. Elsewhere it would just cost build time.
set(light_optimisation $<$<NOT:$<CONFIG:Debug>>:-O1>)

add_library(tool_support STATIC cli/text.cpp cli/child.cpp net/socket.cpp perf/pinning.cpp)
target_include_directories(tool_support PUBLIC .)
target_link_libraries(tool_support PUBLIC Boost::headers Threads::Threads)
target_compile_options(tool_support PRIVATE ${light_optimisation})
dapple_strict(tool_support)

add_library(tool_timed_loops OBJECT perf/threads.cpp perf/traffic.cpp)
target_link_libraries(tool_timed_loops PUBLIC tool_support dat2 dat_headers)
dapple_strict(tool_timed_loops)

add_executable(dapple
  main.cpp run.cpp
  inspect/conf.cpp inspect/doctor.cpp inspect/host_checks.cpp inspect/info.cpp inspect/installation.cpp
  inspect/dat1_checks.cpp inspect/probe.cpp inspect/rdma_checks.cpp inspect/setup_checks.cpp
  inspect/container_checks.cpp inspect/peer_checks.cpp
  status/report_json.cpp status/report_prometheus.cpp status/report_text.cpp status/snapshot.cpp
  status/status.cpp
  ping/client.cpp ping/ping.cpp ping/server.cpp
  cli/command.cpp cli/json.cpp
  cli/adapter.cpp net/control.cpp net/endpoint.cpp
  perf/perf.cpp perf/plan.cpp perf/session.cpp
  check/check.cpp check/connections.cpp check/datagrams.cpp check/session.cpp check/sweep.cpp)
file(RELATIVE_PATH libraries_from_command "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_source_files_properties(inspect/installation.cpp PROPERTIES
  COMPILE_DEFINITIONS DAPPLE_LIBRARIES_FROM_COMMAND="${libraries_from_command}")
target_compile_definitions(dapple PRIVATE DAPPLE_TOOL_VERSION="${PROJECT_VERSION}")
target_compile_options(dapple PRIVATE ${light_optimisation})
target_link_libraries(dapple PRIVATE tool_timed_loops dat_conf status Boost::program_options ${CMAKE_DL_LIBS})
# It runs inside jobs, where LD_LIBRARY_PATH may lead to an application's older libstdc++.
target_link_libraries(dapple PRIVATE private_runtime)
dapple_strict(dapple)
