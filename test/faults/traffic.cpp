#include "faults/traffic.hpp"

#include <sys/mman.h>

#include <cstring>

namespace dapple::test {
namespace {

constexpr std::uint64_t kWindow = 8;  // of requests, and of receives
// A write may land one message ahead of the receives. Plain writes get a slot of their own.
constexpr std::uint64_t kLandingSlots = kWindow + 1;
constexpr std::uint64_t kReceiveBit = 1ULL << 63;
constexpr std::uint64_t kReferenceSeed = 99;

DAT_RMR_TRIPLET piece_of(DAT_RMR_TRIPLET whole, std::size_t offset, std::size_t size) {
  return {whole.virtual_address + offset, static_cast<DAT_SEG_LENGTH>(size), whole.rmr_context};
}

}  // namespace

Traffic::Traffic(Node& node, unsigned seed)
    : seed_(seed), random_(seed), slot_(traits().soft() ? 512 * kKiB : 32 * kKiB), ia_(node.ia) {
  outbox_ = node.buffer(kWindow * slot_);
  inbox_ = node.buffer(kWindow * slot_);
  reference_ = node.patterned(slot_, kReferenceSeed);
  counter_ = node.buffer(8);
  const std::size_t landing_size = (kLandingSlots + 1) * slot_;
  if (uses_allocator(seed)) ok(dapple_mem_alloc(ia_, landing_size, &allocation_));
  landing_ = node.register_memory(allocation_ != nullptr
                                      ? Bytes(static_cast<std::uint8_t*>(allocation_), landing_size)
                                      : node.memory(landing_size));
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
  endpoint_ = node.sibling({nullptr, evd, evd, evd});
  while (receives_posted_ < kWindow) post_receive();
}

Traffic::~Traffic() {
  dat_ep_free(endpoint_.handle);
  dat_evd_free(endpoint_.connection);
  for (const Buffer& buffer : {outbox_, inbox_, landing_, reference_, counter_}) {
    dat_lmr_free(buffer.lmr);
    madvise(buffer.data, buffer.size, MADV_DONTNEED);
  }
  if (allocation_ != nullptr) dapple_mem_free(ia_, allocation_);
}

std::string Traffic::offer() const {
  const Offer mine{landing_.remote(), reference_.remote(), counter_.remote()};
  return {reinterpret_cast<const char*>(&mine), sizeof mine};
}

void Traffic::connect(const Contact& contact) {
  active_ = true;
  ok(endpoint_.connect(contact, offer()));
}

void Traffic::accept(DAT_CR_HANDLE request) {
  DAT_CR_PARAM asked{};
  ok(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked));
  require(asked.private_data_size == sizeof peer_);
  std::memcpy(&peer_, asked.private_data, sizeof peer_);
  ok(endpoint_.accept(request, offer()));
}

std::size_t Traffic::size_from(std::uint64_t bits) const {
  return 1 + (bits >> 32) % (slot_ >> (bits >> 8) % 15);
}

Traffic::Operation Traffic::message(std::uint64_t number) const {
  std::uint64_t bits = (number + (std::uint64_t{seed_} << 32) + 1) * 0x9e37'79b9'7f4a'7c15;
  bits = (bits ^ bits >> 31) * 0xbf58'476d'1ce4'e5b9;
  bits ^= bits >> 29;
  return {static_cast<Kind>(bits % 3), size_from(bits), 0};
}

void Traffic::post_receive() {
  const std::uint64_t number = receives_posted_++;
  ok(endpoint_.receive(inbox_.part(number % kWindow * slot_, slot_), kReceiveBit | number));
}

void Traffic::post_request() {
  const std::uint64_t cookie = requests_done_ + pending_.size();
  const std::uint64_t number = messages_sent_;
  // On iWARP neither side gets far ahead of the other.
  const bool may_send = !traits().iwarp() || number < receives_done_ + kWindow / 2;
  const unsigned others = (seed_ & kNoFetches) != 0 ? 1 : traits().atomics() ? 4 : 2;
  const auto other = static_cast<Kind>(3 + random_() % others);
  Operation next = may_send && random_() % 2 == 0
                       ? message(messages_sent_++)
                       : Operation{other, size_from(random_()), counter_value_};
  if (next.kind >= Kind::add) next.size = 8;
  const Segments local = outbox_.part(cookie % kWindow * slot_, next.size);
  const auto value = static_cast<std::uint32_t>(number);
  fill(outbox_.bytes(cookie % kWindow * slot_, next.size), number + 100);
  const auto landing = [&](std::size_t slot) {
    return piece_of(peer_.landing, slot * slot_, next.size);
  };
  switch (next.kind) {
    case Kind::send: ok(endpoint_.send(local, cookie)); break;
    case Kind::send_immediate: ok(endpoint_.send_immediate(local, value, cookie)); break;
    case Kind::write_immediate:
      ok(endpoint_.write_immediate(local, landing(number % kLandingSlots), value, cookie));
      break;
    case Kind::write: ok(endpoint_.write(local, landing(kLandingSlots), cookie)); break;
    case Kind::read:
      ok(endpoint_.read(local, piece_of(peer_.reference, 0, next.size), cookie));
      break;
    case Kind::add:
      ok(endpoint_.fetch_add(local[0], peer_.counter, 1, cookie));
      ++counter_value_;
      break;
    case Kind::swap:
      ok(endpoint_.compare_swap(local[0], peer_.counter, next.expected, ++counter_value_, cookie));
      break;
  }
  pending_.push_back(next);
}

bool Traffic::succeeded(const Event& event, bool& failed_before) {
  const DAT_DTO_COMPLETION_STATUS status = event.dto().status;
  // The first operation to fail may say why. An RDMA adapter has several ways to.
  const bool blames = status != DAT_DTO_SUCCESS && status != DAT_DTO_ERR_FLUSHED;
  const bool allowed =
      status == DAT_DTO_ERR_FLUSHED ||
      (!failed_before && (!blames || status == DAT_DTO_ERR_TRANSPORT || !traits().soft()));
  blamed_transport_ = blamed_transport_ || blames;
  if (!allowed) {
    throw Failure("status " + std::to_string(status) + (failed_before ? " after a flush" : "") +
                      " with seed " + std::to_string(seed_),
                  {});
  }
  failed_before = status != DAT_DTO_SUCCESS;
  return !failed_before;
}

void Traffic::take_receive(const Event& event) {
  const std::uint64_t number = receives_done_++;
  require(event.cookie() == (kReceiveBit | number), "a receive completed out of order");
  if (!succeeded(event, receive_failed_)) return;
  const Operation expected = message(number);
  require(event.length() == expected.size, "a message has the wrong length");
  require(expected.kind == Kind::send ? event.is(DAT_DTO_COMPLETION_EVENT)
                                      : event.extension().val.immed.data == number,
          "a message has the wrong immediate data");
  require(holds(expected.kind == Kind::write_immediate
                    ? landing_.bytes(number % kLandingSlots * slot_, expected.size)
                    : inbox_.bytes(number % kWindow * slot_, expected.size),
                number + 100),
          "a message is damaged");
  if (ending_ == 0) post_receive();
}

void Traffic::take_request(const Event& event) {
  require(!pending_.empty() && event.cookie() == requests_done_,
          "a request completed out of order");
  const Operation done = pending_.front();
  const std::size_t offset = requests_done_++ % kWindow * slot_;
  pending_.pop_front();
  if (!succeeded(event, request_failed_)) return;
  require(event.length() == done.size, "a request has the wrong length");
  require(done.kind != Kind::read || holds(outbox_.bytes(offset, done.size), kReferenceSeed),
          "a read is damaged");
  require(done.kind < Kind::add || outbox_.word(offset / 8) == done.expected,
          "an atomic was lost or repeated");
}

void Traffic::take(const Event& event) {
  if (event.is(DAT_DTO_COMPLETION_EVENT) || event.is(DAT_IB_DTO_EVENT)) {
    return (event.cookie() & kReceiveBit) != 0 ? take_receive(event) : take_request(event);
  }
  require(ending_ == 0, "a connection event came after the last");
  if (!event.is(DAT_CONNECTION_EVENT_ESTABLISHED)) {
    ending_ = event.number();
    return;
  }
  require(!established_, "the connection was established twice");
  established_ = true;
  if (!active_) return;
  require(event.private_data().size() == sizeof peer_);
  std::memcpy(&peer_, event.connection().private_data, sizeof peer_);
}

void Traffic::step(std::chrono::microseconds limit) {
  while (established_ && ending_ == 0 && !request_failed_ && pending_.size() < kWindow) {
    post_request();
  }
  DAT_EVD_HANDLE evd = endpoint_.connection;
  if (const auto event = limit == 0us ? dequeue(evd) : wait_for(evd, limit)) take(*event);
}

void Traffic::run_for(std::chrono::microseconds duration) {
  for (const auto end = Clock::now() + duration; Clock::now() < end && ending_ == 0;) step(1ms);
}

void Traffic::run_until_established(Where where) {
  for (const auto deadline = Clock::now() + kPatience; !established_; step()) {
    require(ending_ == 0, "connecting ended in event " + std::to_string(ending_), where);
    require(Clock::now() < deadline, "the connection never came up", where);
  }
}

void Traffic::advance(std::uint64_t operations, Where where) {
  const std::uint64_t requests = requests_done_ + operations;
  const std::uint64_t receives = receives_done_ + operations;
  const auto deadline = Clock::now() + 3 * kPatience;
  while (requests_done_ < requests || receives_done_ < receives) {
    step();
    require(ending_ == 0 && !request_failed_ && !receive_failed_, "the connection ended", where);
    require(Clock::now() < deadline, "the traffic stalled", where);
  }
}

std::uint32_t Traffic::run_to_the_end(std::chrono::seconds limit, Where where) {
  for (const auto deadline = Clock::now() + limit; ending_ == 0; step()) {
    require(Clock::now() < deadline, "the connection never ended", where);
  }
  while (const auto event = dequeue(endpoint_.connection)) take(*event);
  require(pending_.empty(), "a request never completed", where);
  require(receives_done_ == receives_posted_, "a receive never completed", where);
  require(!blamed_transport_ || ending_ == DAT_CONNECTION_EVENT_BROKEN || !traits().soft(),
          "work failed although the connection did not break", where);
  return ending_;
}

void Traffic::outlast_iwarp_connect(Where where) {
  if (traits().iwarp()) advance(1, where);
}

void Traffic::stop(Where where) {
  ok(endpoint_.disconnect(), where);
  equal(run_to_the_end(kPatience, where), DAT_CONNECTION_EVENT_DISCONNECTED, where);
}

void serve_traffic(const Channel& test) {
  Node node;
  Traffic traffic(node, test.hear<unsigned>());
  traffic.connect(test.hear<Contact>());
  traffic.run_until_established();
  traffic.run_to_the_end(1h);
}

const Role kTrafficClient{"traffic", serve_traffic};

void attach(const Peer& peer, Traffic& traffic, unsigned seed, const Listener& listener,
            Where where) {
  peer.tell(seed, where);
  peer.tell(listener.contact, where);
  traffic.accept(listener.next_request(where));
  traffic.run_until_established(where);
  traffic.outlast_iwarp_connect(where);
}

}  // namespace dapple::test
