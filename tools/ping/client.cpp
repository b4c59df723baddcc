#include <cstring>
#include <stdexcept>
#include <thread>

#include "cli/text.hpp"
#include "net/pattern.hpp"
#include "ping/ping.hpp"

namespace dapple::tool {
namespace {

Seconds time_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::steady_clock::now() - start;
}

class Pinger {
 public:
  Pinger(const Device& adapter, const PingSettings& settings)
      : settings_(settings),
        outbox_(adapter, settings.size, 0),
        inbox_(adapter, settings.size + payload_offset(settings.datagram), 0),
        endpoint_(adapter, {settings.datagram, settings.size, kDepth, kDepth}) {
    post_receive();
  }

  [[nodiscard]] Endpoint& endpoint() { return endpoint_; }

  // The round-trip time, or nothing if no reply came in time.
  std::optional<Seconds> exchange(std::uint64_t sequence) {
    fill_pattern(outbox_.bytes(), sequence);
    std::memcpy(outbox_.bytes().data(), &sequence, sizeof sequence);
    DAT_LMR_TRIPLET message = outbox_.whole();
    const auto start = std::chrono::steady_clock::now();
    send(&message);

    std::optional<Seconds> round_trip;
    while (!round_trip || sending_) {
      const auto completion = next_completion(settings_.timeout - time_since(start));
      if (!completion && sending_ && settings_.datagram) {
        throw std::runtime_error("the adapter did not send the datagram");
      }
      if (!completion) break;
      if (completion->user_cookie.as_64 != kReceiveCookie) continue;
      const Seconds elapsed = time_since(start);
      if (is_reply(*completion, sequence)) round_trip = elapsed;
      post_receive();
    }
    return round_trip;
  }

  // Only a courtesy: the server also notices a broken connection, and silence.
  void say_goodbye() noexcept {
    try {
      send(nullptr);
      while (sending_ && next_completion(settings_.timeout)) {
      }
    } catch (const std::exception&) {
      return;
    }
  }

 private:
  static constexpr std::uint32_t kDepth = 4;
  static constexpr std::uint64_t kReceiveCookie = 0;
  static constexpr std::uint64_t kSendCookie = 1;

  void send(DAT_LMR_TRIPLET* message) {
    endpoint_.send(message, cookie(kSendCookie), DAT_COMPLETION_DEFAULT_FLAG);
    sending_ = true;
  }

  void post_receive() {
    DAT_LMR_TRIPLET space = inbox_.whole();
    endpoint_.receive(&space, cookie(kReceiveCookie));
  }

  std::optional<DAT_DTO_COMPLETION_EVENT_DATA> next_completion(Seconds timeout) {
    const auto event = wait_for_event(endpoint_.completions(), timeout);
    if (!event) return std::nullopt;
    const DAT_DTO_COMPLETION_EVENT_DATA& completion = event->event_data.dto_completion_event_data;
    if (completion.status != DAT_DTO_SUCCESS) {
      throw std::runtime_error(completion_text(completion.status));
    }
    if (completion.user_cookie.as_64 == kSendCookie) sending_ = false;
    return completion;
  }

  // False for a late reply to an earlier datagram.
  [[nodiscard]] bool is_reply(const DAT_DTO_COMPLETION_EVENT_DATA& completion,
                              std::uint64_t sequence) const {
    const std::byte* reply = inbox_.bytes().last(settings_.size).data();
    std::uint64_t answered = 0;
    std::memcpy(&answered, reply, sizeof answered);
    if (settings_.datagram && answered < sequence) return false;
    if (completion.transfered_length != inbox_.bytes().size() ||
        std::memcmp(reply, outbox_.bytes().data(), settings_.size) != 0) {
      throw std::runtime_error("the reply differs from what was sent");
    }
    return true;
  }

  const PingSettings& settings_;
  Region outbox_;
  Region inbox_;
  Endpoint endpoint_;
  bool sending_ = false;
};

// DAT gives one event for a closed port and for a refusal, so a plain socket tells them apart.
// rdma_cm has no socket to try.
void connect_or_explain(Pinger& pinger, bool rdma_cm, const Address& host,
                        const PingSettings& settings, PingResult& result) {
  try {
    const auto start = std::chrono::steady_clock::now();
    pinger.endpoint().connect(host, qualifier_for_port(settings.port),
                              concat(kPingGreeting, settings.size), settings.timeout);
    result.connect_time = time_since(start);
  } catch (const std::runtime_error& error) {
    if (rdma_cm) {
      result.step = "handshake";
      throw;
    }
    connect_socket(host, settings.port, settings.timeout, Seconds(0));
    result.step = "handshake";
    throw std::runtime_error(
        concat(host.text(), " port ", settings.port, " takes TCP connections, but ", error.what()));
  }
}

void exchange_all(Pinger& pinger, const PingSettings& settings, PingResult& result,
                  const std::function<void(const PingResult&)>& report) {
  bool any_reply = false;
  for (std::uint64_t sequence = 1; sequence <= settings.count; ++sequence) {
    if (sequence > 1) std::this_thread::sleep_for(settings.interval);
    result.round_trips.emplace_back();
    result.round_trips.back() = pinger.exchange(sequence);
    report(result);
    any_reply = any_reply || result.round_trips.back().has_value();
    if (!result.round_trips.back() && !settings.datagram) {
      throw std::runtime_error(concat("no reply came within ", settings.timeout.count(), " s"));
    }
  }
  pinger.say_goodbye();
  if (!any_reply) throw std::runtime_error("no datagram came back");
}

}  // namespace

PingResult ping_host(const PingSettings& settings,
                     const std::function<void(const PingResult&)>& report) {
  PingResult result;
  try {
    result.step = "adapter";
    const Device adapter = open_active(settings.adapter);
    if (settings.datagram && settings.size > adapter.max_datagram()) {
      result.advice =
          adapter.max_datagram() == 0 ? "leave out --ud" : "lower --size, or leave out --ud";
      throw std::runtime_error(adapter.max_datagram() == 0 ? "the adapter has no UD"
                                                           : "a datagram holds at most " +
                                                                 size_text(adapter.max_datagram()));
    }
    Pinger pinger(adapter, settings);

    result.step = "socket";
    const Address host = Address::resolve(settings.host, address_of(adapter).family());
    result.address = host.text();
    connect_or_explain(pinger, adapter.attribute("DAT_IB_PROVIDER_NAME") == "CMA", host, settings,
                       result);

    result.link = pinger.endpoint().link();
    result.step = "data";
    report(result);
    exchange_all(pinger, settings, result, report);
  } catch (const std::runtime_error& error) {
    result.error = error.what();
  }
  return result;
}

}  // namespace dapple::tool
