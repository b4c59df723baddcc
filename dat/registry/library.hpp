#pragma once

#include <dat2/dat_registry.h>

#include <memory>
#include <string>

namespace dapple::dat {

// A loaded provider library.
class Library {
 public:
  // Loads field 5 of a dat.conf line. Throws Error with the loader's own message.
  explicit Library(const std::string& name);

  void init(const DAT_PROVIDER_INFO& key, const std::string& instance_data) const;
  void fini(const DAT_PROVIDER_INFO& key) const;
  [[nodiscard]] bool is_dapple() const { return dapple_; }

 private:
  struct Unload {
    void operator()(void* handle) const;
  };

  std::unique_ptr<void, Unload> handle_;
  DAT_PROVIDER_INIT_FUNC init_ = nullptr;
  DAT_PROVIDER_FINI_FUNC fini_ = nullptr;
  bool dapple_;
};

}  // namespace dapple::dat
