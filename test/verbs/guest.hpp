// For cases that open adapters by name, or change the guest.
#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>

#include "verbs/diagnostics.hpp"

namespace dapple::test {

inline void shell(const std::string& command, Where where = {}) {
  require(std::system(("set -e; " + command).c_str()) == 0, command, where);
}

inline void expect_refusal(const std::string& device, std::initializer_list<const char*> words,
                           Where where = {}) {
  const Setting setting("DAPL_DEVICE", device);
  DAT_EVD_HANDLE async = nullptr;
  DAT_IA_HANDLE ia = nullptr;
  DAT_RETURN result = DAT_SUCCESS;
  const auto text = diagnostics_of([&] { result = dat_ia_open(adapter_name(), 8, &async, &ia); });
  check(result != DAT_SUCCESS, device + " opened", where);
  expect_words(text, words, where);
}

inline std::unique_ptr<Node> open_node(const std::string& device, Where where = {}) {
  const Setting setting("DAPL_DEVICE", device);
  // A name keeps its device for as long as it is open, so each node gets another.
  char& initial = adapter_name()[0];
  initial = initial == 'z' ? 'a' : static_cast<char>(initial + 1);
  return std::make_unique<Node>(where);
}

inline std::string attribute(const Node& node, const std::string& name) {
  const DAT_PROVIDER_ATTR provider = provider_attributes(node.ia);
  for (int i = 0; i < provider.num_provider_specific_attr; ++i) {
    if (name == provider.provider_specific_attr[i].name) {
      return provider.provider_specific_attr[i].value;
    }
  }
  return "absent";
}

inline void expect_traffic(Node& left, Node& right, Where where = {}) {
  const Endpoint a = left.endpoint();
  const Endpoint b = right.endpoint();
  join(a, b, right.listen(), where);
  expect_delivery(left, a, right, b, where);
  expect_delivery(right, b, left, a, where);
}

inline void expect_sender(const Event& datagram, const Endpoint& receiver, DAT_IB_ADDR_HANDLE peer,
                          Where where = {}) {
  DAPPLE_UD_ID expected{};
  ok(dapple_ud_peer_id(receiver.handle, &peer, &expected), where);
  const DAPPLE_UD_ID sender = dapple_ud_sender(&datagram);
  check(std::memcmp(&sender, &expected, sizeof sender) == 0, "the sender is misnamed", where);
}

inline void expect_named_datagram(Node& left, Node& right, Where where = {}) {
  const Endpoint a = left.endpoint(ud_attributes());
  const Endpoint b = right.endpoint(ud_attributes());
  // The header is split, since the sender is read from it.
  const Buffer inbox = right.buffer(256);
  ok(b.receive({inbox.segment(0, 10), inbox.segment(64, 24), inbox.segment(128, 128)}, 1), where);
  ok(a.send_to(a.import_address(b.export_address()), left.buffer(8).all(), 2), where);
  const Event event = expect_success(b.receives, 1, where);
  expect_sender(event, b, b.import_address(a.export_address()), where);
}

}  // namespace dapple::test
