// What this process may do with its own memory, as the kernel's table of mappings has it.
#pragma once

#include <cstdint>

#include "base/descriptor.hpp"

namespace dapple::device::soft {

class AddressSpace {
 public:
  AddressSpace();

  // Throws unless the whole range is mapped with the right protection. An adapter learns that by
  // pinning every page, but we must not commit what may be gigabytes of unused buffer. Any thread
  // may call it.
  void check_usable(std::uint64_t start, std::uint64_t length, bool writable) const;

 private:
  Descriptor maps_;
};

}  // namespace dapple::device::soft
