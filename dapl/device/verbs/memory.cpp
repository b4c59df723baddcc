#include "device/verbs/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <string>

#include "device/verbs/huge_pages.hpp"

namespace dapple::device::verbs {

namespace {

void poll_every_queue(Port& port) {
  port.visit_workers([](VerbsWorker& worker) { worker.channel().poll_all_cqs(); });
}

}  // namespace

unsigned to_remote_access(Access access) {
  return (access.remote_read ? unsigned{IBV_ACCESS_REMOTE_READ} : 0) |
         (access.remote_write ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0) |
         (access.remote_atomic ? unsigned{IBV_ACCESS_REMOTE_ATOMIC} : 0);
}

Pages::Pages(std::size_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    const int error = errno;
    throw system_failure("allocating " + std::to_string(size) + " bytes", error);
  }
  bytes_ = {static_cast<std::byte*>(start), size};
}

Pages::~Pages() { ::munmap(bytes_.data(), bytes_.size()); }

ProtectionDomain::ProtectionDomain(Port& port)
    : port_(port),
      pd_(own(ibv_alloc_pd(&port.context()), "creating a protection domain",
              DAT_RESOURCE_PROTECTION_DOMAIN)) {}

Owned<ibv_mr> ProtectionDomain::register_memory(void* address, std::size_t length,
                                                unsigned access) const {
  Owned<ibv_mr> region(ibv_reg_mr(pd_.get(), address, length, access));
  if (region) return region;
  const int error = errno;
  const std::string action =
      "registering " + std::to_string(length) + " bytes with " + port_.attributes().name;
  if (error == EFAULT) {
    throw Error(failure(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3),
                action + ": part of the memory is not mapped, or not with the rights asked for");
  }
  // The kernel says EPERM when the locked-memory limit is zero.
  throw system_failure(action, error == EPERM ? ENOMEM : error, DAT_RESOURCE_MEMORY_REGION);
}

std::uint32_t ProtectionDomain::read_sink_key(std::uint32_t local_key) {
  MemoryRegion* region = regions_.find(local_key);
  return region == nullptr ? local_key : region->read_sink_key();
}

bool ProtectionDomain::may_write(const Segment& segment) const noexcept {
  if (segment.segment_length == 0) return true;
  const MemoryRegion* region = regions_.find(segment.lmr_context);
  if (region == nullptr || !region->is_writable()) return false;
  // The key may have gone to another region since the post.
  const ibv_mr& bounds = *region->get();
  const std::uint64_t offset =
      segment.virtual_address - reinterpret_cast<std::uintptr_t>(bounds.addr);
  return offset <= bounds.length && segment.segment_length <= bounds.length - offset;
}

std::shared_ptr<Binding> ProtectionDomain::create_binding(ibv_mw_type type) {
  const auto guard = lock_bindings();
  std::shared_ptr<Binding> binding(new Binding, [this](const Binding* unused) {
    const auto deleter_guard = lock_bindings();
    delete unused;
  });
  binding->window =
      own(ibv_alloc_mw(pd_.get(), type), "creating a memory window", DAT_RESOURCE_MEMORY_REGION);
  bindings_.push_back(*binding);
  return binding;
}

void ProtectionDomain::revoke_windows_of(const ibv_qp* queue_pair) noexcept {
  const auto guard = lock_bindings();
  for (Binding& binding : bindings_) {
    if (binding.queue_pair == queue_pair) binding.revoke();
  }
}

MemoryRegion::MemoryRegion(ProtectionDomain& pd, void* address, std::size_t length, Access access)
    : pd_(pd) {
  const Attributes& attributes = pd.port().attributes();
  const bool written = access.local_write || access.remote_write || access.remote_atomic;
  access.remote_atomic &= attributes.atomics;
  access_ = to_remote_access(access) | (written ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0);
  Port& port = pd.port();
  port.host().unlocked([&] {
    if (try_to_register(address, length)) return;
    cover_ = cover_huge_pages(pd.get(), address, length);
    if (cover_ && try_to_register(address, length)) return;
    region_ = pd.register_memory(address, length, access_);  // which names the cause
  });
  if (!port.traits().reads_land_as_writes) return;
  pd.regions_.insert(*this, [&port] { port.visit_workers([](VerbsWorker& /*worker*/) {}); });
}

bool MemoryRegion::try_to_register(void* address, std::size_t length) noexcept {
  if (pd_.port().attributes().max_windows > 0) {
    // The right to bind makes the kernel pin the pages as writable, which read-only ones refuse.
    region_.reset(ibv_reg_mr(&pd_.get(), address, length, access_ | IBV_ACCESS_MW_BIND));
    if (region_) access_ |= IBV_ACCESS_MW_BIND;
  }
  if (!region_) region_.reset(ibv_reg_mr(&pd_.get(), address, length, access_));
  return region_ != nullptr;
}

MemoryRegion::~MemoryRegion() {
  Port& port = pd_.port();
  {
    const auto guard = pd_.lock_bindings();
    for (Binding& binding : pd_.bindings_) {
      if (binding.region == this) binding.revoke();
    }
  }
  if (port.traits().reads_land_as_writes) {
    pd_.regions_.erase(*this);
    port.visit_workers([](VerbsWorker& /*worker*/) {});
  }
  port.host().unlocked([this] {
    region_.reset();
    read_sink_.reset();
    cover_.reset();
  });
  // The memory may be unmapped next, and completions that nobody has polled yet may touch it.
  if (pd_.has_datagrams_ || port.quirks().copies_when_polled) poll_every_queue(port);
}

Owned<ibv_mr> MemoryRegion::register_part(std::uint64_t address, std::size_t length) const {
  const std::uint64_t offset = address - reinterpret_cast<std::uintptr_t>(region_->addr);
  return pd_.register_memory(static_cast<std::byte*>(region_->addr) + offset, length,
                             access_ & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
}

// iWARP delivers a read's answer as a remote write. Granting that under a second key keeps the one
// that the consumer hands out as weak as was asked.
std::uint32_t MemoryRegion::read_sink_key() {
  if ((access_ & IBV_ACCESS_REMOTE_WRITE) != 0) return region_->lkey;
  if (const ibv_mr* ready = ready_read_sink_.load()) return ready->lkey;
  const std::lock_guard guard(read_sink_mutex_);
  if (!read_sink_) {
    read_sink_ = pd_.register_memory(region_->addr, region_->length,
                                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    ready_read_sink_.store(read_sink_.get());
  }
  return read_sink_->lkey;
}

MemoryWindow::MemoryWindow(ProtectionDomain& pd, WindowScope scope, DAT_HANDLE owner)
    : pd_(pd), type_(scope == WindowScope::zone ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2), owner_(owner) {
  const Port& port = pd.port();
  if (port.attributes().max_windows == 0 ||
      (type_ == IBV_MW_TYPE_2 &&
       !port.has(IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B))) {
    throw Error(failure(DAT_MODEL_NOT_SUPPORTED),
                port.attributes().name + " has no memory windows of type " + std::to_string(type_));
  }
  binding_ = pd.create_binding(type_);
}

template <typename Action>
void MemoryWindow::for_each_binding(Action action) {
  const auto guard = pd_.lock_bindings();
  if (binding_) action(*binding_);
  if (!has_replaced_bindings_) return;
  for (Binding& binding : pd_.bindings_) {
    if (binding.former_owner == this) action(binding);
  }
}

MemoryWindow::~MemoryWindow() {
  const auto settled = [this] {
    unsigned pending = 0;
    for_each_binding([&](const Binding& binding) { pending += binding.pending; });
    return pending == 0;
  };
  // A bind that finds its window gone breaks the connection, so it gets a moment to run.
  wait_until(
      [&] {
        if (!settled()) poll_every_queue(pd_.port());
        return settled();
      },
      std::chrono::milliseconds(200));
  for_each_binding([](Binding& binding) {
    binding.revoke();
    binding.former_owner = nullptr;
  });
}

void MemoryWindow::on_invalidated() noexcept {
  if (!binding_) return;
  const auto guard = pd_.lock_bindings();
  binding_->exact_region.reset();
  binding_->region = nullptr;
  binding_->queue_pair = nullptr;
}

void MemoryWindow::commit(std::shared_ptr<Binding> binding) noexcept {
  if (binding_ && binding_ != binding && binding_->pending > 0) {
    binding_->former_owner = this;
    has_replaced_bindings_ = true;
  }
  binding_ = std::move(binding);
}

std::shared_ptr<Binding> MemoryWindow::prepare(const MemoryRegion& region) {
  const bool reusable =
      binding_ && binding_->window &&
      (binding_->region == nullptr ||
       (type_ == IBV_MW_TYPE_1 && binding_->region == &region && !binding_->exact_region));
  return reusable ? binding_ : pd_.create_binding(type_);
}

SlotBuffer::SlotBuffer(const ProtectionDomain& pd, std::uint32_t count, std::uint32_t slot_size,
                       unsigned access)
    : pages_(std::size_t{count} * slot_size),
      region_(pd.register_memory(pages_.bytes().data(), pages_.bytes().size(), access)),
      slot_size_(slot_size) {}

Segment SlotBuffer::fill(std::uint32_t index, const Segment& source) const {
  std::copy_n(bytes_of(source), source.segment_length, slot(index));
  return segment(index, source.segment_length);
}

}  // namespace dapple::device::verbs
