#include "registry/adapters.hpp"

#include <array>
#include <atomic>
#include <string>
#include <utility>

#include "base/diagnostic.hpp"
#include "registry/process.hpp"
#include "registry/providers.hpp"
#include "registry/report.hpp"

namespace dapple::dat {
namespace {

struct Slot {
  std::atomic<DAT_IA_HANDLE> pointer{nullptr};  // null until the provider's open has returned
  std::atomic<bool> closing{false};
  Provider* provider = nullptr;  // a ProviderUse, set aside; null if the slot is free
};

// Slot 0 is never used, since its index would be the null handle. Writers hold state_mutex.
class SlotTable {
 public:
  // Runs `open`, which sets the provider's pointer, and keeps the result if it succeeds.
  template <typename Open>
  DAT_RETURN fill(ProviderUse provider, std::size_t& index, Open open) {
    index = reserve(*provider);
    DAT_IA_HANDLE pointer = nullptr;
    const DAT_RETURN code = open(*provider, pointer);
    if (code != DAT_SUCCESS) {
      clear(index);
      return code;
    }
    static_cast<void>(provider.release());  // the slot has it now
    slots_[index].pointer = pointer;
    return code;
  }

  // Runs `close` in only one of the threads that try at once, and frees the slot if it succeeds.
  template <typename Close>
  DAT_RETURN empty(DAT_IA_HANDLE handle, Close close) {
    std::unique_lock lock(state_mutex());
    const std::size_t index = find(handle);
    Slot& slot = slots_[index];
    if (index == 0 || slot.closing.exchange(true)) return kUnknownAdapter;
    lock.unlock();
    const DAT_RETURN code = close(*slot.provider, slot.pointer.load());
    if (code == DAT_SUCCESS) {
      const ProviderUse last_use(slot.provider);
      clear(index);
    } else {
      slot.closing = false;
    }
    return code;
  }

  [[nodiscard]] std::size_t find(DAT_IA_HANDLE handle) const {
    if (is_index(handle)) {
      const auto index = reinterpret_cast<std::uintptr_t>(handle);
      return pointer(index) != nullptr ? index : 0;
    }
    // A new adapter may already have the address of one whose close is just returning.
    std::size_t found = 0;
    for (std::size_t index = 1; index <= highest_; ++index) {
      if (pointer(index) != handle) continue;
      found = index;
      if (!slots_[index].closing) break;
    }
    return found;
  }

  [[nodiscard]] DAT_IA_HANDLE pointer(std::size_t index) const { return slots_[index].pointer; }

 private:
  std::size_t reserve(Provider& provider) {
    const std::lock_guard lock(state_mutex());
    for (std::size_t index = 1; index < slots_.size(); ++index) {
      if (slots_[index].provider != nullptr) continue;
      slots_[index].provider = &provider;
      if (index > highest_) highest_ = index;
      return index;
    }
    throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE),
                "the limit of " + std::to_string(slots_.size() - 1) +
                    " open adapters in one process is reached; close some");
  }

  void clear(std::size_t index) {
    const std::lock_guard lock(state_mutex());
    slots_[index].pointer = nullptr;
    slots_[index].closing = false;
    slots_[index].provider = nullptr;
  }

  std::array<Slot, kIndexLimit> slots_{};
  std::atomic<std::size_t> highest_{0};
};

constinit SlotTable open_adapters;
// Apart from the rest, because such an IA has no index and serves only to close the query.
constinit SlotTable open_queries;

DAT_IA_HANDLE as_handle(std::size_t index) {
  return reinterpret_cast<DAT_IA_HANDLE>(index);  // NOLINT(performance-no-int-to-ptr)
}

bool is_dapple(const Provider& provider) {
  return provider.library && provider.library->is_dapple();
}

// Dapple's error lines go where the registry's own do, so that they count towards a search's.
DAT_RETURN open_with_our_trap(Provider& provider, DAT_COUNT async_evd_length,
                              DAT_EVD_HANDLE* async_evd, DAT_IA_HANDLE& pointer) {
  const auto* diagnostics = static_cast<const ProviderDiagnostics*>(
      is_dapple(provider) ? provider.table_extension : nullptr);
  if (diagnostics != nullptr) diagnostics->set_error_trap(error_trap());
  const DAT_RETURN code =
      provider.open(provider.key.ia_name, async_evd_length, async_evd, &pointer);
  if (diagnostics != nullptr) diagnostics->set_error_trap(nullptr);
  return code;
}

// Dapple says why an open failed. Other providers often say nothing.
DAT_RETURN explained(const Provider& provider, DAT_RETURN code) {
  if (code == DAT_SUCCESS || is_dapple(provider)) return code;
  const char* type = nullptr;
  const char* subtype = nullptr;
  dat_strerror(code, &type, &subtype);
  report(Subject::error, {"cannot open ", provider.key.ia_name, ": its provider returned ", type,
                          *subtype == '\0' ? "" : " ", subtype, "; see dapple info"});
  return code;
}

}  // namespace

DAT_IA_HANDLE adapter_pointer(DAT_IA_HANDLE handle) noexcept {
  return open_adapters.pointer(open_adapters.find(handle));
}

DAT_IA_HANDLE adapter_index(DAT_IA_HANDLE handle) noexcept {
  return as_handle(open_adapters.find(handle));
}

DAT_RETURN open_adapter(const DAT_PROVIDER_INFO& wanted, DAT_COUNT async_evd_length,
                        DAT_EVD_HANDLE* async_evd, DAT_IA_HANDLE& index) {
  std::size_t slot = 0;
  const DAT_RETURN code = open_adapters.fill(
      use_provider(wanted), slot, [&](Provider& provider, DAT_IA_HANDLE& pointer) {
        return explained(provider,
                         open_with_our_trap(provider, async_evd_length, async_evd, pointer));
      });
  if (code == DAT_SUCCESS) index = as_handle(slot);
  return code;
}

DAT_RETURN close_adapter(DAT_IA_HANDLE handle, DAT_CLOSE_FLAGS flags) {
  return open_adapters.empty(handle, [&](const Provider& /*provider*/, DAT_IA_HANDLE pointer) {
    return DAT_HANDLE_TO_PROVIDER(pointer)->ia_close_func(pointer, flags);
  });
}

DAT_RETURN open_query(const DAT_PROVIDER_INFO& wanted, DAT_EXTENDED_OP operation,
                      va_list arguments) {
  va_list peek;
  va_copy(peek, arguments);
  DAT_IA_HANDLE* const result = va_arg(peek, DAT_IA_HANDLE*);
  va_end(peek);
  if (result == nullptr) return failure(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
  std::size_t slot = 0;
  return open_queries.fill(
      use_provider(wanted), slot, [&](Provider& provider, DAT_IA_HANDLE& pointer) {
        if (provider.extension == nullptr) return failure(DAT_NOT_IMPLEMENTED);
        // The name goes where the handle would.
        const DAT_RETURN code = provider.extension(provider.key.ia_name, operation, arguments);
        if (code == DAT_SUCCESS) pointer = *result;
        return explained(provider, code);
      });
}

DAT_RETURN close_query(DAT_IA_HANDLE handle, DAT_EXTENDED_OP operation, va_list arguments) {
  if (is_index(handle)) return kUnknownAdapter;
  return open_queries.empty(handle, [&](const Provider& provider, DAT_IA_HANDLE pointer) {
    return provider.extension(pointer, operation, arguments);
  });
}

}  // namespace dapple::dat
