// Where this command and its libraries are.
#pragma once

#include <filesystem>

namespace dapple::tool {

inline constexpr const char* kRegistryLibrary = "libdat2.so.2";
inline constexpr const char* kDat1Library = "libdat.so.1";

std::filesystem::path own_program();
// The folder of the libraries that were built or installed with this command. Throws if none.
std::filesystem::path library_folder();
// The libdat2 that this process has loaded, which LD_LIBRARY_PATH may have made another one.
std::filesystem::path loaded_registry();

}  // namespace dapple::tool
