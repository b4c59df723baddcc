# Run by CPack for each kind of package. A tarball holds the tree itself, to be unpacked anywhere.
if(CPACK_GENERATOR MATCHES "^(DEB|RPM)$")
  set(CPACK_PACKAGING_INSTALL_PREFIX "${CPACK_DAPPLE_PREFIX}")
endif()
