add_library(cm STATIC
  src/address.cpp
  src/dialing.cpp
  src/handshake.cpp
  src/inheritance.cpp
  src/listening.cpp
  src/ports.cpp
  src/reactor.cpp
  src/socket.cpp
  src/socket_manager.cpp
  src/stand_by.cpp
  src/wire.cpp)
target_include_directories(cm PUBLIC include)
target_link_libraries(cm PUBLIC Threads::Threads PRIVATE Boost::headers)
set_target_properties(cm PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# Asio would export its symbols into a process that may hold another Boost. Its fences add nothing
# to the lock that every handler takes, and ThreadSanitizer cannot follow them.
target_compile_definitions(cm PRIVATE BOOST_ASIO_DISABLE_VISIBILITY BOOST_ASIO_DISABLE_FENCED_BLOCK)
dapple_strict(cm)
