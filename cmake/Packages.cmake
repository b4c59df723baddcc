# What cpack makes: a .deb by default, and with -G an RPM or a tarball (TGZ). scripts/dist makes all
# three, for old systems too.
set(DAPPLE_OLDEST_GLIBC 2.36 CACHE STRING "The glibc that packages require: the one that they are built against")

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_NAME dapple)
set(CPACK_PACKAGE_CONTACT "Dapple")
set(CPACK_PACKAGE_VENDOR "Dapple")
set(CPACK_PACKAGE_FILE_NAME "dapple-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(description "Runs DAT programs on InfiniBand, RoCE and iWARP, or with no RDMA hardware on
shared memory and TCP. It installs beside OFA DAPL and leaves it untouched.")
set(CPACK_STRIP_FILES ON)

# The packages have a prefix of their own, since DAPL's packages own these file names in /usr.
set(CPACK_DAPPLE_PREFIX /opt/dapple)
set(CPACK_DAPPLE_LIBDIR "${CMAKE_INSTALL_LIBDIR}")
set(CPACK_PROJECT_CONFIG_FILE "${PROJECT_SOURCE_DIR}/cmake/PackagePrefix.cmake")
set(CPACK_PRE_BUILD_SCRIPTS "${PROJECT_SOURCE_DIR}/cmake/PackageLinks.cmake")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "${description}")
# Listed by hand, since dpkg-shlibdeps may take our libdat2 for Debian's.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${DAPPLE_OLDEST_GLIBC}), libgcc-s1 | libgcc1")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, librdmacm1, ibverbs-providers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${PROJECT_BINARY_DIR}/conffiles")
file(WRITE "${PROJECT_BINARY_DIR}/conffiles" "${CPACK_DAPPLE_PREFIX}/etc/dat.conf\n")

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_GROUP "System Environment/Libraries")
set(CPACK_RPM_PACKAGE_DESCRIPTION "${description}")
# rpmbuild insists on this field.
set(CPACK_RPM_PACKAGE_LICENSE "Not specified")
# The links in /usr name the prefix.
set(CPACK_PACKAGE_RELOCATABLE OFF)
# By hand again: the package must not offer others a libdat2 that the loader would not find.
set(CPACK_RPM_PACKAGE_AUTOREQPROV no)
set(CPACK_RPM_PACKAGE_REQUIRES "glibc >= ${DAPPLE_OLDEST_GLIBC}, libgcc")
set(CPACK_RPM_USER_FILELIST "%config(noreplace) ${CPACK_DAPPLE_PREFIX}/etc/dat.conf")
# Folders that the system owns, besides those that cpack knows of.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /opt /usr/lib64/pkgconfig /usr/share/man
  /usr/share/man/man1 /usr/share/man/man3 /usr/share/man/man5 /usr/share/man/man7
  /usr/share/bash-completion /usr/share/bash-completion/completions)
# rpmbuild would compress the man pages, under names that the links and the file list do not have.
# cpack has no variable for the last line.
set(CPACK_RPM_SPEC_MORE_DEFINE "%define __os_install_post %{nil}
%define _build_id_links none
Recommends: libibverbs, librdmacm")

include(CPack)
