dapple_layer(base PREFIX base USES dat_headers Boost::headers Threads::Threads ${CMAKE_DL_LIBS})

# Linking to private_runtime gives a library its own copy of libstdc++, which the library's version
# script hides. The program's libstdc++ and operator new then do not matter, and of its allocator
# we call only malloc and free. libgcc_s stays shared, because pthread_cancel unwinds with it.
add_library(private_runtime INTERFACE)
# A sanitizer has to see operator new and the rest of the runtime, to replace them.
if(NOT DAPPLE_SANITIZE)
  add_library(aligned_new OBJECT runtime/aligned_new.cpp)
  target_link_libraries(aligned_new PRIVATE base)
  dapple_strict(aligned_new)
  target_sources(private_runtime INTERFACE $<TARGET_OBJECTS:aligned_new>)
  target_link_options(private_runtime INTERFACE -static-libstdc++ LINKER:--gc-sections)
  # Older allocators align only to 8, so whatever needs more goes through the aligned operator new.
  target_compile_options(base PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-faligned-new=8>)
endif()
