dapple_layer(cm_socket PREFIX cm/socket USES cm)
# Asio would export its symbols into a process that may hold another Boost. Its fences add nothing
# to the lock that every handler takes, and ThreadSanitizer cannot follow them.
target_compile_definitions(cm_socket PRIVATE BOOST_ASIO_DISABLE_VISIBILITY BOOST_ASIO_DISABLE_FENCED_BLOCK)
# Its handlers come from operator new: a replacement allocator may lack the aligned calls.
target_compile_definitions(cm_socket PRIVATE BOOST_ASIO_DISABLE_STD_ALIGNED_ALLOC BOOST_ASIO_DISABLE_BOOST_ALIGN)
