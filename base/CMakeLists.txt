dapple_layer(base PREFIX base USES dat_headers Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
# Each library then keeps, and imports for, only the parts that it uses.
target_compile_options(base PRIVATE -ffunction-sections -fdata-sections)

# What a library of ours links to, to be harmless in any process. It gets its own copy of libstdc++,
# which its version script hides, so the program's libstdc++ and operator new do not matter, and of
# the program's allocator it calls only malloc and free. libgcc_s stays shared, because
# pthread_cancel unwinds with it.
add_library(private_runtime INTERFACE)

# A sanitizer has to see operator new and the rest of the runtime, to replace them.
if(DAPPLE_SANITIZE)
  target_compile_definitions(base PRIVATE DAPPLE_SANITIZED)
  return()
endif()

add_library(runtime_objects OBJECT runtime/allocation.cpp runtime/descriptor_calls.cpp)
target_link_libraries(runtime_objects PRIVATE base)
target_compile_options(runtime_objects PRIVATE -ffunction-sections)
dapple_strict(runtime_objects)

target_sources(private_runtime INTERFACE $<TARGET_OBJECTS:runtime_objects>)
target_link_libraries(private_runtime INTERFACE $<LINK_ONLY:base>)
target_compile_definitions(private_runtime INTERFACE DAPPLE_PRIVATE_RUNTIME)
target_link_options(private_runtime INTERFACE -static-libstdc++ LINKER:--gc-sections,-z,defs)
foreach(call accept4 epoll_create1 eventfd memfd_create open pipe2 socket timerfd_create)
  target_link_options(private_runtime INTERFACE LINKER:--wrap=${call})
endforeach()

# Older allocators align only to 8, so whatever needs more goes through the aligned operator new.
target_compile_options(base PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-faligned-new=8>)
