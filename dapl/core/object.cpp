#include "core/object.hpp"

#include "core/domain.hpp"
#include "core/ia.hpp"

namespace dapple::core {

void Object::retire() noexcept {
  if (std::exchange(retired_, true)) return;
  const DomainGuard guard(domain_);
  if (has_deferred_.load()) adapter_.control().cancel(*this);
  Link<Object>::unlink();
  if (domain_ != nullptr) domain_->remove_member(*this);
  release_slot(*slot_);
}

void Object::join(Domain& domain) noexcept {
  DAPPLE_ASSERT(control_lock().is_mine() && lock().is_mine() && domain.is_held());
  if (domain_ != nullptr) domain_->remove_member(*this);
  domain.add_member(*this);
  domain_ = &domain;
  slot_->lock.set(domain.data_lock().get());
  on_domain_changed();
}

void Object::defer() noexcept {
  has_deferred_.store(true);
  adapter_.control().defer(*this);
}

void destroy(Object& object) noexcept {
  const DomainGuard guard(object.domain());
  delete &object;
}

}  // namespace dapple::core
