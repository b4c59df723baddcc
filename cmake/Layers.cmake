# Each layer is a target whose include path holds its own headers and those of the layers that it
# links to, and no others. So an include that points the wrong way does not compile.

# dapple_layer(NAME PREFIX prefix [FOLDERS subfolder...] [USES target...])
# Makes the static library NAME from the current folder and the named subfolders. Its headers are
# included as "prefix/file.hpp", through links in the build tree, since an include path that led to
# the sources would show the neighbouring layers too.
function(dapple_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PREFIX "FOLDERS;USES")
  set(patterns *.cpp *.hpp)
  foreach(folder IN LISTS arg_FOLDERS)
    list(APPEND patterns ${folder}/*.cpp ${folder}/*.hpp)
  endforeach()
  file(GLOB files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${patterns})

  set(view "${PROJECT_BINARY_DIR}/layers/${name}")
  file(REMOVE_RECURSE "${view}")
  foreach(file IN LISTS files)
    if(file MATCHES "\\.hpp$")
      get_filename_component(folder "${view}/${arg_PREFIX}/${file}" DIRECTORY)
      file(MAKE_DIRECTORY "${folder}")
      file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${file}" "${view}/${arg_PREFIX}/${file}" SYMBOLIC)
    endif()
  endforeach()

  if(NOT files MATCHES "\\.cpp")
    add_library(${name} INTERFACE)
    target_include_directories(${name} INTERFACE "${view}")
    target_link_libraries(${name} INTERFACE ${arg_USES})
    return()
  endif()
  add_library(${name} STATIC ${files})
  target_include_directories(${name} PUBLIC "${view}")
  target_link_libraries(${name} PUBLIC ${arg_USES})
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  dapple_strict(${name})
endfunction()

# dapple_private_folders(TARGET subfolder...)
# Lets a target that is no layer include "subfolder/file.hpp", and nothing else of its folder.
function(dapple_private_folders target)
  set(view "${PROJECT_BINARY_DIR}/layers/${target}")
  file(MAKE_DIRECTORY "${view}")
  foreach(folder IN LISTS ARGN)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${folder}" "${view}/${folder}" SYMBOLIC)
  endforeach()
  target_include_directories(${target} PRIVATE "${view}")
endfunction()
