// A UD endpoint with its adapter, that sends and receives numbers.
#pragma once

#include <arpa/inet.h>
#include <unistd.h>

#include <cstring>

#include "support/node.hpp"

namespace dapple::test {

// A multicast address, in the form that the calls take.
struct GroupAddress {
  explicit GroupAddress(const std::string& text, std::uint16_t port = 0) {
    auto& v4 = reinterpret_cast<sockaddr_in&>(address);
    const bool is_v4 = inet_pton(AF_INET, text.c_str(), &v4.sin_addr) == 1;
    require(is_v4 || inet_pton(AF_INET6, text.c_str(), &address.sin6_addr) == 1, text);
    address.sin6_family = is_v4 ? AF_INET : AF_INET6;
    address.sin6_port = htons(port);
  }
  [[nodiscard]] const sockaddr* pointer() const {
    return reinterpret_cast<const sockaddr*>(&address);
  }

  sockaddr_in6 address{};
};

// Tests that run at once on one network have different groups.
inline GroupAddress own_group(unsigned number) {
  const auto pid = static_cast<unsigned>(getpid());
  return GroupAddress("239." + std::to_string(pid / 256 % 256) + '.' + std::to_string(pid % 256) +
                      '.' + std::to_string(number));
}

inline DAPPLE_UD_DROPS drops_of(const Endpoint& endpoint, Where where = {}) {
  DAPPLE_UD_DROPS drops{};
  ok(dapple_ud_query_drops(endpoint.handle, &drops), where);
  return drops;
}

// Number n is sent from word n of `numbers`, so no send's memory changes.
class Station {
 public:
  static constexpr std::size_t kNumbers = 1024;
  static constexpr std::size_t kSlot = DAPPLE_UD_HEADER_SIZE + 24;

  struct Arrival {
    std::uint64_t number;
    DAPPLE_UD_ID sender;
    Event event;
  };

  // It keeps `receives` posted.
  explicit Station(std::size_t receives = 32)
      : endpoint(node.sibling(node.dispatchers(2 * kNumbers), ud_attributes(256))) {
    for (std::size_t i = 0; i < kNumbers; ++i) numbers.word(i) = i;
    for (std::size_t i = 0; i < receives; ++i) post(i);
  }

  [[nodiscard]] DAT_LMR_TRIPLET segment(std::uint64_t number) const {
    return numbers.segment(number * 8, 8);
  }
  [[nodiscard]] DAT_IB_ADDR_HANDLE handle_of(const Station& other) const {
    return endpoint.import_address(other.endpoint.export_address());
  }
  [[nodiscard]] DAT_IB_ADDR_HANDLE handle_of(const GroupAddress& group, Where where = {}) const {
    DAT_IB_ADDR_HANDLE handle{};
    ok(dapple_ud_group_address(endpoint.handle, group.pointer(), &handle), where);
    return handle;
  }
  void join(const GroupAddress& group, Where where = {}) const {
    ok(dapple_ud_join(endpoint.handle, group.pointer()), where);
  }

  // These two wait for the completion.
  void send(const DAT_IB_ADDR_HANDLE& to, std::uint64_t number, Where where = {}) const {
    ok(endpoint.send_to(to, {segment(number)}, number), where);
    expect_success(endpoint.requests, number, where);
  }
  DAT_RETURN reply(const DAPPLE_UD_ID& to, std::uint64_t number, Where where = {}) const {
    const DAT_LMR_TRIPLET source = segment(number);
    const DAT_RETURN status = dapple_ud_post_reply(endpoint.handle, 1, &source, &to,
                                                   as_cookie(number), DAT_COMPLETION_DEFAULT_FLAG);
    if (status == DAT_SUCCESS) expect_success(endpoint.requests, number, where);
    return status;
  }

  void post(std::size_t slot) const { ok(endpoint.receive(inbox.part(slot * kSlot, kSlot), slot)); }
  // Reads a receive's event, and wipes its buffer and posts it again.
  [[nodiscard]] Arrival take(const Event& event, Where where = {}) const {
    require(event.dto().status == DAT_DTO_SUCCESS, "a receive failed", where);
    const std::size_t slot = event.cookie();
    const std::uint64_t number = inbox.word((slot * kSlot + DAPPLE_UD_HEADER_SIZE) / 8);
    clear(inbox.bytes(slot * kSlot, kSlot));
    post(slot);
    return {number, dapple_ud_sender(&event), event};
  }
  Arrival expect(std::uint64_t number, Where where = {}) const {
    const Arrival arrival = take(next_event(endpoint.receives, where), where);
    equal(arrival.number, number, where);
    return arrival;
  }

  Node node;
  Endpoint endpoint;
  Buffer numbers = node.buffer(kNumbers * 8);
  Buffer inbox = node.buffer(256 * kSlot);
};

}  // namespace dapple::test
