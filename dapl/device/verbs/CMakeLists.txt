# Only the headers: rdma_core.cpp loads the libraries on demand.
find_path(RDMA_CORE_INCLUDE_DIR infiniband/verbs.h REQUIRED)

dapple_layer(device_verbs PREFIX device/verbs FOLDERS ib iwarp ud xrc USES device device_udp)
target_link_libraries(device_verbs PRIVATE cm_socket)
target_include_directories(device_verbs SYSTEM PUBLIC "${RDMA_CORE_INCLUDE_DIR}")

# GCC 12 wrongly finds an over-read in moving a boost::container::small_vector.
target_compile_options(device_verbs PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overread>)
