#include "base/thread.hpp"

#include <link.h>

#include <string>
#include <system_error>
#include <utility>

#include "base/checkers.hpp"
#include "base/error.hpp"
#include "base/signals_blocked.hpp"

namespace dapple {
namespace {

// The usual default, since CNO agents run the program's own code here.
constexpr std::size_t kThreadStackSize = std::size_t{8} << 20;

// Initial-exec, so that reading it never allocates.
[[gnu::tls_model("initial-exec")]] thread_local const Thread* current_thread = nullptr;

// glibc takes the program's thread-local storage out of each stack, and Fortran's can be huge.
std::size_t thread_local_storage_size() {
  std::size_t total = 0;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* sum) {
        for (int i = 0; i < object->dlpi_phnum; ++i) {
          const auto& segment = object->dlpi_phdr[i];
          if (segment.p_type != PT_TLS) continue;
          *static_cast<std::size_t*>(sum) += segment.p_memsz + segment.p_align;
        }
        return 0;
      },
      &total);
  return total;
}

}  // namespace

Thread::Thread(const char* name, std::function<void()> body) : name_(name), body_(std::move(body)) {
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kThreadStackSize + thread_local_storage_size());
  const SignalsBlocked blocked;
  const int error = ::pthread_create(&handle_, &attributes, run, this);
  ::pthread_attr_destroy(&attributes);
  if (error == 0) return;
  throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY),
              std::string("starting the thread ") + name + ": " +
                  std::generic_category().message(error) +
                  "; raise the limit on threads (ulimit -u) or memory (ulimit -v)");
}

void Thread::join() noexcept {
  if (!std::exchange(joined_, true)) ::pthread_join(handle_, nullptr);
}

bool Thread::is_current() const noexcept { return current_thread == this; }

void* Thread::run(void* self) noexcept {
  const auto* thread = static_cast<const Thread*>(self);
  current_thread = thread;
  ::pthread_setname_np(::pthread_self(), thread->name_);
  const tsan::InsideProvider inside;
  thread->body_();
  return nullptr;
}

}  // namespace dapple
