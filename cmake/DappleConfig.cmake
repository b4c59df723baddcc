# find_package(Dapple) gives:
#   Dapple::dat2     the C API
#   Dapple::dat      the C API of DAT 1.2
#   Dapple::headers  its headers alone, for providers and for programs that load libdat2 themselves
#   Dapple::cpp      the C++ API, where Boost 1.81 or later is found; COMPONENTS cpp insists on it
include("${CMAKE_CURRENT_LIST_DIR}/DappleTargets.cmake")

if(NOT TARGET Dapple::cpp AND CMAKE_CXX_COMPILER_LOADED)
  find_package(Boost 1.81 CONFIG QUIET)
  find_package(Threads QUIET)
  if(Boost_FOUND AND Threads_FOUND)
    add_library(Dapple::cpp INTERFACE IMPORTED)
    target_link_libraries(Dapple::cpp INTERFACE Dapple::dat2 Boost::headers Threads::Threads)
    target_compile_features(Dapple::cpp INTERFACE cxx_std_20)
  endif()
endif()

foreach(_dapple_part IN LISTS Dapple_FIND_COMPONENTS)
  if(TARGET Dapple::${_dapple_part})
    set(Dapple_${_dapple_part}_FOUND TRUE)
  elseif(Dapple_FIND_REQUIRED_${_dapple_part})
    set(Dapple_FOUND FALSE)
    set(Dapple_NOT_FOUND_MESSAGE "No component ${_dapple_part}. There are dat2, dat, headers, and cpp, \
which needs the language CXX and Boost 1.81 or later.")
  endif()
endforeach()
unset(_dapple_part)
