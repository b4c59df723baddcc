// For libdat2 and libdat, which a program may load and unload again and again.
#ifdef DAPPLE_PRIVATE_RUNTIME

// Frees what libstdc++ sets aside for exceptions. It exists for valgrind, and is in no header.
namespace __gnu_cxx {  // NOLINT(bugprone-reserved-identifier)
void __freeres();      // NOLINT(bugprone-reserved-identifier)
}  // namespace __gnu_cxx

namespace {

// Our copy of libstdc++ is unloaded with us, and would leak that reserve each time.
[[gnu::destructor]] void release_private_runtime() { __gnu_cxx::__freeres(); }

}  // namespace

#endif
