# It takes the place of libibverbs' functions, which it loads itself. Each file is a profile, or
# what profiles share.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(rdma_profiles SHARED ${sources})
target_include_directories(rdma_profiles PUBLIC "${PROJECT_SOURCE_DIR}/test")
target_include_directories(rdma_profiles SYSTEM PUBLIC "${RDMA_CORE_INCLUDE_DIR}")
target_link_libraries(rdma_profiles PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(rdma_profiles PRIVATE -O0)
set_target_properties(rdma_profiles PROPERTIES CXX_VISIBILITY_PRESET default)
