foreach(name send_datagram key_value multicast rdma_client http)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE dat2 Boost::headers Threads::Threads)
  # Optimising Asio and Beast takes minutes, and nothing here is timed.
  target_compile_options(example_${name} PRIVATE -O0)
  dapple_strict(example_${name})
endforeach()
