#include <charconv>
#include <future>
#include <list>
#include <stdexcept>

#include "cli/text.hpp"
#include "ping/ping.hpp"

namespace dapple::tool {
namespace {

constexpr std::size_t kMostPingClients = 64;
constexpr std::uint32_t kEchoSlots = 4;
constexpr Seconds kAcceptTimeout{10};

// The size of the client's messages. Throws if we cannot serve it.
std::uint32_t requested_size(const Device& adapter, const Request& request) {
  const std::string& text = request.private_data;
  if (!text.starts_with(kPingGreeting)) throw std::runtime_error("it is not dapple ping");
  std::uint32_t size = 0;
  std::from_chars(text.data() + kPingGreeting.size(), text.data() + text.size(), size);
  const std::uint32_t largest = request.datagram ? adapter.max_datagram() : kLargestPing;
  if (size < kSmallestPing || size > largest) {
    throw std::runtime_error(concat("its messages are of ", size, " bytes, and we take ",
                                    kSmallestPing, " to ", largest));
  }
  return size;
}

// Sends each message back from the slot that it came into.
class Echo {
 public:
  Echo(const Device& adapter, const Request& request)
      : offset_(payload_offset(request.datagram)),
        size_(requested_size(adapter, request)),
        slots_(adapter, std::size_t{kEchoSlots} * (offset_ + size_), 0),
        endpoint_(adapter, {request.datagram, size_, kEchoSlots, kEchoSlots}) {
    for (std::uint64_t index = 0; index < kEchoSlots; ++index) post_receive(index);
  }

  void accept(const Request& request) { endpoint_.accept(request, kAcceptTimeout); }

  // Gives the number of messages answered.
  std::uint64_t serve() {
    std::uint64_t answered = 0;
    while (const auto event = wait_for_event(endpoint_.completions(), kPingIdleLimit)) {
      const DAT_DTO_COMPLETION_EVENT_DATA& completion = event->event_data.dto_completion_event_data;
      if (completion.status == DAT_DTO_ERR_FLUSHED) break;
      if (completion.status != DAT_DTO_SUCCESS) {
        throw std::runtime_error(completion_text(completion.status));
      }
      // A receive's cookie is its slot, and a send's is that plus kEchoSlots.
      const std::uint64_t number = completion.user_cookie.as_64;
      if (number >= kEchoSlots) {
        post_receive(number - kEchoSlots);
        continue;
      }
      if (completion.transfered_length <= offset_) break;
      DAT_LMR_TRIPLET reply = slot(number);
      reply.virtual_address += offset_;
      reply.segment_length = completion.transfered_length - offset_;
      endpoint_.send(&reply, cookie(number + kEchoSlots), DAT_COMPLETION_DEFAULT_FLAG);
      ++answered;
    }
    return answered;
  }

 private:
  [[nodiscard]] DAT_LMR_TRIPLET slot(std::uint64_t index) const {
    return slots_.segment(index * (offset_ + size_), offset_ + size_);
  }

  void post_receive(std::uint64_t index) {
    DAT_LMR_TRIPLET space = slot(index);
    endpoint_.receive(&space, cookie(index));
  }

  std::uint32_t offset_;
  std::uint32_t size_;
  Region slots_;
  Endpoint endpoint_;
};

std::string client_name(const Request& request) {
  return concat(request.datagram ? "UD" : "RC", " client at ", request.peer.text());
}

// False if the handshake failed.
bool echo_and_log(std::unique_ptr<Echo> echo, const Request& request) {
  bool connected = false;
  try {
    echo->accept(request);
    connected = true;
    const std::uint64_t answered = echo->serve();
    complain(concat(client_name(request), ": answered ", answered));
  } catch (const std::runtime_error& error) {
    complain(concat(client_name(request), ": ", error.what()));
  }
  return connected;
}

}  // namespace

void serve_pings(const Device& adapter, std::uint16_t port, bool once) {
  const Listener listener(adapter, qualifier_for_port(port));
  complain(concat("waiting for: dapple ping ",
                  port == kPingPort ? "" : concat("--port ", port, " "),
                  address_of(adapter).text()));
  std::list<std::future<bool>> clients;
  for (;;) {
    const std::optional<Request> request = listener.next(kPingIdleLimit);
    clients.remove_if([](const std::future<bool>& client) {
      return client.wait_for(Seconds(0)) == std::future_status::ready;
    });
    if (!request) continue;

    std::unique_ptr<Echo> echo;
    try {
      if (clients.size() == kMostPingClients) throw std::runtime_error("there are too many");
      echo = std::make_unique<Echo>(adapter, *request);
    } catch (const std::runtime_error& error) {
      complain(concat("rejected the ", client_name(*request), ": ", error.what()));
      dat_cr_reject(request->handle, 0, nullptr);
      continue;
    }
    if (!once) {
      clients.push_back(std::async(std::launch::async, echo_and_log, std::move(echo), *request));
    } else if (echo_and_log(std::move(echo), *request)) {
      // Not after a failed handshake, or that client would find the port closed and blame that.
      return;
    }
  }
}

}  // namespace dapple::tool
