# A user's project. It is built by ./run against an installed Dapple, not as part of this tree.
cmake_minimum_required(VERSION 3.20)
project(Consumer LANGUAGES C CXX)
find_package(Dapple 0.1 REQUIRED COMPONENTS dat2 dat cpp)

add_executable(consumer send_recv.c)
target_link_libraries(consumer PRIVATE Dapple::dat2)

add_executable(dat1_consumer probe.c)
target_link_libraries(dat1_consumer PRIVATE Dapple::dat)

file(WRITE "${PROJECT_BINARY_DIR}/cpp_api.cpp" "#include <dapple/dapple.hpp>\nint main() {}\n")
add_executable(cpp_consumer "${PROJECT_BINARY_DIR}/cpp_api.cpp")
target_link_libraries(cpp_consumer PRIVATE Dapple::cpp)
