dapple_layer(cm PREFIX cm USES base)
# For the job key. The archive, which the provider's version script then hides, so that the program
# may have any libsodium of its own, or none.
find_library(SODIUM_ARCHIVE libsodium.a REQUIRED)
find_path(SODIUM_INCLUDE_DIR sodium.h REQUIRED)
target_include_directories(cm SYSTEM PRIVATE "${SODIUM_INCLUDE_DIR}")
target_link_libraries(cm PRIVATE "${SODIUM_ARCHIVE}")
add_subdirectory(socket)
add_subdirectory(rdma)
