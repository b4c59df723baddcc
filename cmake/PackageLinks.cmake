# Run by CPack on a staged .deb or RPM: makes its private prefix reachable from the usual places,
# under names that no DAPL package owns.
if(CPACK_GENERATOR STREQUAL "DEB")
  set(system_libdir lib)
elseif(CPACK_GENERATOR STREQUAL "RPM")
  set(system_libdir lib64)
else()
  return()
endif()
set(root "${CPACK_TEMPORARY_DIRECTORY}")
set(prefix "${CPACK_PACKAGING_INSTALL_PREFIX}")
set(libdir "${CPACK_DAPPLE_LIBDIR}")

function(link_into_usr file link)
  get_filename_component(folder "${root}/usr/${link}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  file(CREATE_LINK "${prefix}/${file}" "${root}/usr/${link}" SYMBOLIC)
endfunction()

file(GLOB call_pages RELATIVE "${root}${prefix}" "${root}${prefix}/share/man/man3/*")
foreach(file bin/dapple share/doc/dapple share/man/man1/dapple.1 ${call_pages}
        share/man/man7/dapple.7 share/bash-completion/completions/dapple)
  link_into_usr(${file} ${file})
endforeach()
link_into_usr(share/man/man5/dat.conf.5 share/man/man5/dat.conf.5dapple)
# With libdapple in the loader's path, stock's libdat2 can load it by its bare name.
link_into_usr(${libdir}/libdapple.so.2 ${system_libdir}/libdapple.so.2)

# pkg-config would resolve a link's relative paths from the wrong folder.
foreach(name dat2.pc dat.pc)
  file(READ "${root}${prefix}/${libdir}/pkgconfig/${name}" pc)
  string(REPLACE "\${pcfiledir}/.." "${prefix}/${libdir}" pc "${pc}")
  file(WRITE "${root}/usr/${system_libdir}/pkgconfig/${name}" "${pc}")
endforeach()
