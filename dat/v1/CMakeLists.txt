add_library(dat1 SHARED data_calls.cpp plain_calls.cpp query_calls.cpp registry_calls.cpp report.cpp
  "${PROJECT_SOURCE_DIR}/dat/registry/report.cpp" "${PROJECT_SOURCE_DIR}/dat/registry/unload.cpp")
target_include_directories(dat1 PRIVATE $<TARGET_PROPERTY:dat2,INCLUDE_DIRECTORIES>)
target_link_libraries(dat1 PUBLIC dat_headers PRIVATE dat2 dat_conf base private_runtime)
target_link_options(dat1 PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libdat.map")
# An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, which may lead to stock's libdat2.
target_link_options(dat1 PRIVATE LINKER:--disable-new-dtags)
# No unity build: report.cpp sees DAT 2.0's names where the others see DAT 1.2's.
set_target_properties(dat1 PROPERTIES OUTPUT_NAME dat SOVERSION 1 EXPORT_NAME dat UNITY_BUILD OFF
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN" LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/libdat.map")
dapple_strict(dat1)
