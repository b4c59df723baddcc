// EVDs and CNOs.
#include <sched.h>

#include "core/cno.hpp"
#include "core/completion_event.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

using core::Adapter;
using core::Cno;
using core::Evd;

// The header's DAT_CNO_FIELD_ALL is not the union of the fields.
constexpr std::uint32_t kAllCnoFields = 0x7;

DAT_RETURN evd_create(DAT_IA_HANDLE ia, DAT_COUNT length, DAT_CNO_HANDLE cno, DAT_EVD_FLAGS flags,
                      DAT_EVD_HANDLE* evd) {
  return call<Adapter>("dat_evd_create", ia, [&](Adapter& adapter) {
    DAT_EVD_HANDLE& result = required(evd, 5);
    auto* notifies = adapter.get_unless_null<Cno>(cno);
    auto& object = adapter.make<Evd>(adapter, length, bits(flags));
    object.set_cno(notifies);
    adapter.offer_async_evd(object);
    adapter.count(DCNT_IA_EVD_CREATE);
    result = object.handle();
  });
}

DAT_RETURN evd_free(DAT_EVD_HANDLE evd) {
  return call<Evd>("dat_evd_free", evd, [&](Evd& object) {
    require(evd != object.adapter().async_handle(), bad_state(DAT_INVALID_STATE_EVD_ASYNC));
    require(!object.in_use(), bad_state(DAT_INVALID_STATE_EVD_IN_USE));
    object.adapter().count(DCNT_IA_EVD_FREE);
    destroy(object);
  });
}

DAT_RETURN evd_query(DAT_EVD_HANDLE evd, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM* parameters) {
  return call<Evd>("dat_evd_query", evd, [&](Evd& object) {
    query_output(bits(mask), DAT_EVD_FIELD_ALL, parameters) = object.query();
  });
}

DAT_RETURN evd_modify_cno(DAT_EVD_HANDLE evd, DAT_CNO_HANDLE cno) {
  return call<Evd>("dat_evd_modify_cno", evd,
                   [&](Evd& object) { object.set_cno(object.get_unless_null<Cno>(cno)); });
}

template <void (Evd::*kSet)(bool) noexcept, bool kValue>
DAT_RETURN evd_set(DAT_EVD_HANDLE evd) {
  return fast_call<Evd>(evd, [](Evd& object) {
    (object.*kSet)(kValue);
    return kSuccess;
  });
}

DAT_RETURN evd_resize(DAT_EVD_HANDLE evd, DAT_COUNT length) {
  return call<Evd>("dat_evd_resize", evd, [&](Evd& object) { object.resize(length); });
}

DAT_RETURN evd_post_se(DAT_EVD_HANDLE evd, const DAT_EVENT* event) {
  try {
    return fast_call<Evd>(evd, [&](Evd& object) {
      require(bits(required(event, 2).event_number) == DAT_SOFTWARE_EVENT, bad_argument(2));
      object.post_software_event(event->event_data.software_event_data.pointer);
      return kSuccess;
    });
  } catch (const std::exception& error) {
    return report("dat_evd_post_se", error);
  }
}

// A program that has taken a connection's flushed work expects its event right behind.
[[gnu::cold]] DAT_RETURN dequeue_after_deferred_work(Evd& object, DAT_EVENT& event) noexcept {
  DAT_EVD_HANDLE evd = object.handle();
  object.lock().unlock();
  const DAT_RETURN status = call<Evd>("dat_evd_dequeue", evd, [](Evd& /*object*/) {});
  if (status != kSuccess) return status;
  return fast_call<Evd>(evd, [&](Evd& again) { return again.dequeue(event); });
}

// Ends a dequeue that found nothing. With more processes than cores, the peer may need this one.
[[gnu::hot]] [[gnu::noinline]] DAT_RETURN leave_empty(Evd& object, DAT_EVENT& event,
                                                      DAT_RETURN status) noexcept {
  if (object.may_be_owed_events()) [[unlikely]] {
    return dequeue_after_deferred_work(object, event);
  }
  const bool should_yield = object.note_empty();
  object.lock().unlock();
  if (should_yield) ::sched_yield();
  return status;
}

[[gnu::noinline]] DAT_RETURN dequeue_entered(DAT_EVD_HANDLE evd, DAT_EVENT* event) noexcept {
  const core::Slot& slot = slot_of(evd);
  if (slot.kind.load(std::memory_order_relaxed) != Kind::evd) {
    slot.lock.unlock();
    return bad_handle(Evd::kBadHandle);
  }
  auto& object = static_cast<Evd&>(*slot.object);
  const DAT_RETURN status = event == nullptr ? bad_argument(2) : object.dequeue(*event);
  if (DAT_GET_TYPE(status) == DAT_QUEUE_EMPTY) return leave_empty(object, *event, status);
  slot.lock.unlock();
  return status;
}

[[gnu::noinline]] DAT_RETURN dequeue_contended(DAT_EVD_HANDLE evd, DAT_EVENT* event) noexcept {
  if (core::enter(evd, Kind::evd) == nullptr) return bad_handle(Evd::kBadHandle);
  return dequeue_entered(evd, event);
}

[[gnu::hot]] DAT_RETURN evd_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT* event) noexcept {
  if (!slot_of(evd).lock.try_lock()) [[unlikely]] {
    return dequeue_contended(evd, event);
  }
  Evd* object = slot_of(evd).completions;
  if (object == nullptr || event == nullptr) [[unlikely]] {
    return dequeue_entered(evd, event);
  }
  // Programs compare this answer with the bare type.
  if (!object->dequeue_completion(*event)) return leave_empty(*object, *event, DAT_QUEUE_EMPTY);
  slot_of(evd).lock.unlock();
  return kSuccess;
}

DAT_RETURN evd_wait(DAT_EVD_HANDLE evd, DAT_TIMEOUT timeout, DAT_COUNT threshold, DAT_EVENT* event,
                    DAT_COUNT* more) {
  return fast_call<Evd>(evd, [&](Evd& object) {
    return event == nullptr ? bad_argument(4) : object.wait(timeout, threshold, *event, more);
  });
}

DAT_RETURN cno_create(DAT_IA_HANDLE ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE* cno) {
  return call<Adapter>("dat_cno_create", ia, [&](Adapter& adapter) {
    DAT_CNO_HANDLE& result = required(cno, 3);
    result = adapter.make<Cno>(adapter, agent).handle();
  });
}

DAT_RETURN cno_fd_create(DAT_IA_HANDLE ia, DAT_FD* descriptor, DAT_CNO_HANDLE* cno) {
  return call<Adapter>("dat_cno_fd_create", ia, [&](Adapter& adapter) {
    DAT_FD& descriptor_result = required(descriptor, 2);
    DAT_CNO_HANDLE& result = required(cno, 3);
    const auto& object = adapter.make<Cno>(adapter, Cno::WithDescriptor{});
    descriptor_result = object.query().proxy.fd;
    result = object.handle();
  });
}

DAT_RETURN cno_free(DAT_CNO_HANDLE cno) {
  return call<Cno>("dat_cno_free", cno, [](Cno& object) {
    require(!object.has_evds(), bad_state(DAT_INVALID_STATE_CNO_IN_USE));
    destroy(object);
  });
}

DAT_RETURN cno_modify_agent(DAT_CNO_HANDLE cno, DAT_OS_WAIT_PROXY_AGENT agent) {
  return call<Cno>("dat_cno_modify_agent", cno, [&](Cno& object) { object.set_agent(agent); });
}

DAT_RETURN cno_query(DAT_CNO_HANDLE cno, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM* parameters) {
  return call<Cno>("dat_cno_query", cno, [&](Cno& object) {
    query_output(bits(mask), kAllCnoFields, parameters) = object.query();
  });
}

DAT_RETURN cno_wait(DAT_CNO_HANDLE cno, DAT_TIMEOUT timeout, DAT_EVD_HANDLE* evd) {
  return fast_call<Cno>(cno, [&](Cno& object) {
    return evd == nullptr ? bad_argument(3) : object.wait(timeout, *evd);
  });
}

DAT_RETURN cno_trigger(DAT_CNO_HANDLE cno, DAT_EVD_HANDLE* evd) { return cno_wait(cno, 0, evd); }

}  // namespace

// It polls once at most: another poll could drop datagrams whose receives are about to be reposted.
DAT_RETURN evd_dequeue_many(DAT_EVD_HANDLE evd, va_list arguments) noexcept {
  auto* events = va_arg(arguments, DAT_EVENT*);
  const auto capacity = va_arg(arguments, DAT_COUNT);
  auto* taken = va_arg(arguments, DAT_COUNT*);
  if (taken == nullptr) return bad_argument(4);
  *taken = 0;
  if (capacity < 1) return bad_argument(3);
  const DAT_RETURN status = dequeue_contended(evd, events);
  if (status != kSuccess) return status;
  DAT_COUNT count = 1;
  fast_call<Evd>(evd, [&](Evd& object) {
    // A dequeue may drop the lock. Meanwhile the EVD may be freed, and its slot given to another.
    const core::Slot& slot = slot_of(evd);
    while (count < capacity && slot.kind.load(std::memory_order_relaxed) == Kind::evd &&
           slot.object == &object && object.size() != 0 &&
           object.dequeue(events[count]) == kSuccess) {
      ++count;
    }
    return kSuccess;
  });
  *taken = count;
  return kSuccess;
}

void add_event_calls(DAT_PROVIDER& table) {
  table.evd_create_func = evd_create;
  table.evd_free_func = evd_free;
  table.evd_query_func = evd_query;
  table.evd_modify_cno_func = evd_modify_cno;
  table.evd_enable_func = evd_set<&Evd::set_enabled, true>;
  table.evd_disable_func = evd_set<&Evd::set_enabled, false>;
  table.evd_set_unwaitable_func = evd_set<&Evd::set_waitable, false>;
  table.evd_clear_unwaitable_func = evd_set<&Evd::set_waitable, true>;
  table.evd_resize_func = evd_resize;
  table.evd_post_se_func = evd_post_se;
  table.evd_dequeue_func = evd_dequeue;
  table.evd_wait_func = evd_wait;
  table.cno_create_func = cno_create;
  table.cno_fd_create_func = cno_fd_create;
  table.cno_free_func = cno_free;
  table.cno_modify_agent_func = cno_modify_agent;
  table.cno_query_func = cno_query;
  table.cno_wait_func = cno_wait;
  table.cno_trigger_func = cno_trigger;
}

}  // namespace dapple::api
