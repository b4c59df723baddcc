# Run by CPack on the staged .deb: makes its private prefix reachable from the usual places, under
# names that no DAPL package owns.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()
set(root "${CPACK_TEMPORARY_DIRECTORY}")
set(prefix "${CPACK_PACKAGING_INSTALL_PREFIX}")

function(link_into_usr file link)
  get_filename_component(folder "${root}/usr/${link}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  file(CREATE_LINK "${prefix}/${file}" "${root}/usr/${link}" SYMBOLIC)
endfunction()

# With libdapple in the loader's path, Debian's libdat2 can load it by its bare name.
foreach(file bin/dapple lib/libdapple.so.2 share/doc/dapple share/man/man1/dapple.1
        share/man/man7/dapple.7 share/bash-completion/completions/dapple)
  link_into_usr(${file} ${file})
endforeach()
link_into_usr(share/man/man5/dat.conf.5 share/man/man5/dat.conf.5dapple)

# pkg-config would resolve a link's relative paths from the wrong folder.
foreach(name dat2.pc dat.pc)
  file(READ "${root}${prefix}/lib/pkgconfig/${name}" pc)
  string(REPLACE "\${pcfiledir}/.." "${prefix}/lib" pc "${pc}")
  file(WRITE "${root}/usr/lib/pkgconfig/${name}" "${pc}")
endforeach()
