# Only the headers: the verbs device loads librdmacm on demand, and defines its functions.
find_path(RDMA_CORE_INCLUDE_DIR infiniband/verbs.h REQUIRED)

dapple_layer(cm_rdma PREFIX cm/rdma USES cm)
target_link_libraries(cm_rdma PRIVATE cm_socket)
target_include_directories(cm_rdma SYSTEM PUBLIC "${RDMA_CORE_INCLUDE_DIR}")
