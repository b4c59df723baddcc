dapple_layer(cm_socket PREFIX cm/socket USES cm)
# Asio would export its symbols into a process that may hold another Boost. Its fences add nothing
# to the lock that every handler takes, and ThreadSanitizer cannot follow them.
target_compile_definitions(cm_socket PRIVATE BOOST_ASIO_DISABLE_VISIBILITY BOOST_ASIO_DISABLE_FENCED_BLOCK)
