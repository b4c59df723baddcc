// Dapple with cm=rdma against Debian's libdaplofa, which runs in a process of its own.
#include <sys/stat.h>

#include <cstdio>
#include <fstream>
#include <list>

#include "support/suite.hpp"
#include "verbs/diagnostics.hpp"

namespace dapple::test {

// Both sides know what the other sends.
const std::string kRequestData(56, 'q');
const std::string kAcceptData(56, 'a');
const std::string kStockAcceptData(160, 'A');
const std::string kRejectData(56, 'r');
constexpr DAT_COUNT kStockReadsIn = 2;

// Names libdaplofa as the adapter "dapple", on the interface of the device under test.
class StockConf {
 public:
  StockConf() {
    std::ofstream(path_) << "dapple u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \""
                         << (traits().iwarp() ? "iwarp0" : "roce0") << " 0\" \"\"\n";
  }
  StockConf(const StockConf&) = delete;
  ~StockConf() { std::remove(path_.c_str()); }
  [[nodiscard]] std::string setting() const { return "DAT_OVERRIDE=" + path_; }

 private:
  std::string path_ = "/tmp/dapple-ofa-" + std::to_string(getpid()) + ".conf";
};

struct StockPeer : private StockConf, Peer {
  explicit StockPeer(const Role& role) : Peer(role, {setting()}) {}
};

// Stock pads private data, and claims four bytes too many of a reject's.
void expect_start(const std::string& received, const std::string& sent, Where where = {}) {
  check(received.starts_with(sent), "wrong private data: " + received, where);
}

// An endpoint with a receive posted, as iWARP needs before the peer may send.
struct Side {
  Side() { ok(endpoint.receive(inbox.all(), 1)); }

  static DAT_EP_ATTR attributes() {
    DAT_EP_ATTR result = rc_attributes();
    if (std::getenv("DAPL_DEVICE") == nullptr) result.max_rdma_read_in = kStockReadsIn;
    return result;
  }

  // Above 65535, so that both sides must fold it into the same port.
  [[nodiscard]] Listener listen() const {
    Listener listener{nullptr, node.evd(DAT_EVD_CR_FLAG), node.contact(0x1234'0000)};
    eventually([&] {
      return dat_psp_create(node.ia, ++listener.contact.qualifier, listener.requests,
                            DAT_PSP_CONSUMER_FLAG, &listener.psp) == DAT_SUCCESS;
    });
    return listener;
  }

  // Each side writes, reads back and sends, in turn. Both are established before any of it.
  void trade(const Channel& other, bool first) {
    const Buffer target = node.buffer(5000);
    const Buffer source = node.patterned(target.size, first ? 1 : 2);
    const Buffer copy = node.buffer(target.size);
    other.tell(target.remote());
    const auto remote = other.hear<DAT_RMR_TRIPLET>();
    for (const bool our_turn : {first, !first}) {
      if (!our_turn) {
        equal(expect_success(endpoint.receives, 1).length(), inbox.size);
        check(holds(inbox.bytes(), first ? 2 : 1) && holds(target.bytes(), first ? 2 : 1));
        continue;
      }
      ok(endpoint.write(source.all(), remote, 2));
      expect_success(endpoint.requests, 2);
      ok(endpoint.read(copy.all(), remote, 3));
      expect_success(endpoint.requests, 3);
      check(holds(copy.bytes(), first ? 1 : 2));
      ok(endpoint.send(node.patterned(inbox.size, first ? 1 : 2).all(), 4));
      expect_success(endpoint.requests, 4);
    }
    other.notify();
    other.await();
  }

  Node node;
  Buffer inbox = node.buffer(300);
  Endpoint endpoint = node.endpoint(attributes());
};

// Without this, every name would open Dapple.
void use_stock() { unsetenv("DAPL_DEVICE"); }

// Rejects one request and accepts the next. It lives until its connection ends, or it is killed.
void play_stock_acceptor(const Channel& test) {
  use_stock();
  Side side;
  require(!traits().named.contains(DAPPLE_ATTR_CM), "this is not stock");
  const Listener listener = side.listen();
  test.tell(listener.contact);
  std::string reason = kRejectData;
  ok(dat_cr_reject(listener.next_request(), 56, reason.data()));
  DAT_CR_HANDLE request = listener.next_request();
  expect_start(private_data_of(request), kRequestData);
  ok(side.endpoint.accept(request, kStockAcceptData));
  side.endpoint.expect_established();
  side.trade(test, false);
  expect_event(side.endpoint.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  test.notify();
  test.await();
}
const Role kStockAcceptor{"stock acceptor", play_stock_acceptor};

// Is rejected once, connects, and disconnects when it is told to.
void play_stock_requester(const Channel& test) {
  use_stock();
  Side side;
  const auto contact = test.hear<Contact>();
  const Endpoint unwelcome = side.node.endpoint();
  ok(unwelcome.connect(contact));
  const Event rejection = next_event(unwelcome.connection);
  test.tell(rejection.number());
  if (rejection.is(DAT_CONNECTION_EVENT_PEER_REJECTED)) {
    expect_start(rejection.private_data(), kRejectData);
  }
  ok(side.endpoint.connect(contact, kRequestData));
  expect_start(side.endpoint.expect_established().private_data(), kAcceptData);
  side.trade(test, true);
  test.await();
  ok(side.endpoint.disconnect(DAT_CLOSE_GRACEFUL_FLAG));
  expect_event(side.endpoint.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  test.notify();
  test.await();
}
const Role kStockRequester{"stock requester", play_stock_requester};

struct ToStock : Side {
  ToStock() {
    const auto contact = stock.hear<Contact>();
    const Endpoint unwelcome = node.endpoint();
    ok(unwelcome.connect(contact));
    const Event rejection = expect_event(unwelcome.connection, DAT_CONNECTION_EVENT_PEER_REJECTED);
    check(same_private_data(rejection.private_data(), kRejectData));
    ok(endpoint.connect(contact, kRequestData));
    check(same_private_data(endpoint.expect_established().private_data(), kStockAcceptData));
    // Stock accepts whatever depths it is asked for.
    equal(endpoint.query().ep_attr.max_rdma_read_out, rc_attributes().max_rdma_read_out);
    trade(stock, true);
  }

  StockPeer stock{kStockAcceptor};
};

struct FromStock : Side {
  FromStock() {
    const Listener listener = listen();
    stock.tell(listener.contact);
    std::string reason = kRejectData;
    ok(dat_cr_reject(listener.next_request(), 56, reason.data()));
    // Stock knows a consumer's reject by a status that only InfiniBand has.
    equal(stock.hear<std::uint32_t>(), traits().iwarp() ? DAT_CONNECTION_EVENT_NON_PEER_REJECTED
                                                        : DAT_CONNECTION_EVENT_PEER_REJECTED);
    DAT_CR_HANDLE request = listener.next_request();
    check(private_data_of(request) == kRequestData);
    ok(endpoint.accept(request, kAcceptData));
    endpoint.expect_established();
    equal(endpoint.query().ep_attr.max_rdma_read_out, kStockReadsIn);
    trade(stock, false);
  }

  StockPeer stock{kStockRequester};
};

void expect_orderly_end(const Endpoint& endpoint, Where where = {}) {
  expect_event(endpoint.connection, DAT_CONNECTION_EVENT_DISCONNECTED, where);
  expect_status(endpoint.receives, 9, DAT_DTO_ERR_FLUSHED, where);
}

// Listens, and at the end checks that no request came.
void play_listener(const Channel& test) {
  const Node node;
  const Listener listener = node.listen_at(node.free_qualifier());
  test.tell(listener.contact);
  test.await();
  expect_quiet(listener.requests);
}
const Role kListener{"listener", play_listener};

// Rejects one request, and tells whether it had any private data but the padding.
void play_stock_rejecter(const Channel& test) {
  use_stock();
  const Side side;
  const Listener listener = side.listen();
  test.tell(listener.contact);
  DAT_CR_HANDLE request = listener.next_request();
  test.tell(private_data_of(request).find_first_not_of('\0') != std::string::npos);
  dat_cr_reject(request, 0, nullptr);  // the requester may have given up
  test.await();
}
const Role kStockRejecter{"stock rejecter", play_stock_rejecter};

class JobKey {
 public:
  JobKey() {
    const std::string secret(64, 'k');
    require(fchmod(file_, 0600) == 0 && write(file_, secret.data(), secret.size()) == 64);
  }
  JobKey(const JobKey&) = delete;
  ~JobKey() { close(file_); }

 private:
  int file_ = memfd_create("key", 0);
  Setting setting_{"DAPL_JOB_KEY_FILE", "/proc/self/fd/" + std::to_string(file_)};
};

// The device under test, with the socket manager.
std::string socket_device() { return traits().named.at("DAT_IB_DEVICE_NAME"); }

// Far from the qualifiers and ports that anything else in the guest uses.
Contact nobody_near(Contact contact) {
  contact.qualifier = 7777;
  return contact;
}

// The log of connects that all fail. Each takes 2 s, so they run at once, on an adapter each.
std::string log_of_refusals(const std::vector<Contact>& contacts) {
  std::list<Node> nodes;
  return diagnostics_of([&] {
    std::vector<Endpoint> endpoints;
    for (const Contact& contact : contacts) {
      ok(endpoints.emplace_back(nodes.emplace_back().endpoint()).connect(contact, kRequestData));
    }
    for (const Endpoint& endpoint : endpoints) {
      expect_event(endpoint.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    }
  });
}

std::string log_of_failed_open(DAT_RETURN_TYPE expected, Where where = {}) {
  return diagnostics_of([&] {
    DAT_EVD_HANDLE async = nullptr;
    DAT_IA_HANDLE ia = nullptr;
    fails(dat_ia_open(adapter_name(), 8, &async, &ia), expected, where);
  });
}

std::string finding(const Contact& contact, const std::string& protocol) {
  return "qualifier " + std::to_string(contact.qualifier) + " may use the " + protocol;
}

BOOST_AUTO_TEST_SUITE(libdaplofa)

BOOST_FIXTURE_TEST_CASE(dapple_connects_trades_and_disconnects, ToStock) {
  ok(endpoint.receive({}, 9));
  ok(endpoint.disconnect());
  expect_orderly_end(endpoint);
  stock.await();
}

BOOST_FIXTURE_TEST_CASE(stock_connects_trades_and_disconnects, FromStock) {
  ok(endpoint.receive({}, 9));
  stock.notify();
  expect_orderly_end(endpoint);
  stock.await();
}

BOOST_FIXTURE_TEST_CASE(a_killed_acceptor_disconnects, ToStock) {
  ok(endpoint.receive({}, 9));
  stock.kill();
  expect_orderly_end(endpoint);
}

BOOST_FIXTURE_TEST_CASE(a_killed_requester_disconnects, FromStock) {
  ok(endpoint.receive({}, 9));
  stock.kill();
  expect_orderly_end(endpoint);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(mismatch)

BOOST_AUTO_TEST_CASE(an_rdma_cm_connect_finds_a_socket_listener_and_nothing_else) {
  Peer server(kListener, {"DAPPLE_TEST_ADAPTER=" + socket_device()});
  const auto listener = server.hear<Contact>();
  const Contact nobody = nobody_near(listener);
  const std::string text = log_of_refusals({listener, nobody});
  expect_words(text, {finding(listener, "socket").c_str(), "remove cm=rdma"});
  check(text.find(finding(nobody, "")) == std::string::npos, text);
  server.notify();
  server.finish();
}

BOOST_AUTO_TEST_CASE(a_socket_connect_finds_rdma_cm_listeners_and_nothing_else) {
  Peer server(kListener);
  const auto ours = server.hear<Contact>();
  const Contact nobody = nobody_near(ours);
  // A probe gives up after 3 s, which a busy guest can use up, so it gets more chances.
  eventually([&] {
    const StockPeer stock(kStockRejecter);
    const auto stocks = stock.hear<Contact>();
    const Setting device("DAPL_DEVICE", socket_device());
    const std::string text = log_of_refusals({stocks, ours, nobody});
    check(text.find(finding(nobody, "")) == std::string::npos, text);
    for (const Contact& listener : {stocks, ours}) {
      if (text.find(finding(listener, "rdma_cm")) == std::string::npos) return false;
    }
    expect_words(text, {"if that is libdaplofa", "add cm=rdma"});
    // On iWARP the probe is no request.
    check(traits().iwarp() || !stock.hear<bool>(), "the probe carried private data");
    return true;
  });
  server.notify();
  server.finish();
}

BOOST_AUTO_TEST_CASE(an_adapter_asks_once_for_each_qualifier) {
  const Peer one(kListener);
  const auto first = one.hear<Contact>();
  const Peer another(kListener);  // only now, so that it cannot choose the same qualifier
  const auto second = another.hear<Contact>();
  const Setting device("DAPL_DEVICE", socket_device());
  const Node client;
  const auto log_of_refusal = [&](const Contact& listener) {
    return diagnostics_of([&] {
      const Endpoint endpoint = client.endpoint();
      ok(endpoint.connect(listener));
      expect_event(endpoint.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    });
  };
  log_of_refusal(first);
  log_of_refusal(second);
  const std::string text = log_of_refusal(first);
  check(text.find(finding(first, "")) == std::string::npos, text);
}

BOOST_AUTO_TEST_CASE(nothing_is_asked_with_a_job_key) {
  const Peer server(kListener);
  const auto listener = server.hear<Contact>();
  const Setting device("DAPL_DEVICE", socket_device());
  const JobKey key;
  const std::string text = log_of_refusals({listener});
  check(text.find(finding(listener, "")) == std::string::npos, text);
}

BOOST_AUTO_TEST_CASE(a_job_key_is_refused_rather_than_ignored) {
  const JobKey key;
  expect_words(log_of_failed_open(DAT_INVALID_PARAMETER), {"cm=rdma cannot check the job key"});
}

BOOST_AUTO_TEST_CASE(auto_says_why_no_port_will_do) {
  const Setting device("DAPL_DEVICE", "auto 1 cm=rdma netdev=absent0");
  const std::string text = log_of_failed_open(DAT_PROVIDER_NOT_FOUND);
  expect_words(text, {"no RDMA port is usable", "rxe0 port 1: ", "absent0"});
  check(text.find("soft device") == std::string::npos, text);
}

BOOST_AUTO_TEST_CASE(an_address_of_another_device_is_refused) {
  const std::string other = traits().iwarp() ? " netdev=roce0" : " netdev=iwarp0";
  const Setting device("DAPL_DEVICE", adapter_under_test() + other);
  expect_words(log_of_failed_open(DAT_INVALID_ADDRESS), {"cm=rdma needs an IP address of"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::test
