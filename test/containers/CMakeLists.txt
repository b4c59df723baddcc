dapple_suite_program(containers_test
  connections.cpp datagrams.cpp handovers.cpp resident.cpp ../faults/traffic.cpp)
dapple_adapter_test(NAME containers ADAPTER "soft 1 netdev=lo" TIMEOUT 600 LABELS sanitize
  COMMAND containers_test)
