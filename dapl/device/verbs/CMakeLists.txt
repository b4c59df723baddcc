# cm_rdma brings the headers of rdma-core, and rdma_core.cpp loads its libraries on demand.
dapple_layer(device_verbs PREFIX device/verbs FOLDERS ib iwarp ud xrc USES device device_udp cm_rdma)
target_link_libraries(device_verbs PRIVATE cm_socket)

# GCC 12 wrongly finds an over-read in moving a boost::container::small_vector.
target_compile_options(device_verbs PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overread>)
