// Senders sharing one iWARP receive queue, with every note and message delayed at random.
#include "device/verbs/iwarp/credit_pool.hpp"

#include <array>
#include <boost/test/unit_test.hpp>
#include <deque>
#include <functional>
#include <random>

namespace dapple::device::verbs {
BOOST_AUTO_TEST_SUITE(credit_pool)

using Wire = std::deque<std::function<void()>>;

struct Sender final : CreditAccount {
  void send_grant(std::uint32_t total) noexcept override {
    inbound.emplace_back([this, total] { allow(total); });
  }
  void send_recall() noexcept override {
    inbound.emplace_back([this] {
      outbound.emplace_back([this, total = sent] { pool->give_back(*this, total); });
      allow(sent);
    });
  }
  void on_unresponsive() noexcept override { reported = true; }
  void allow(std::uint32_t total) {
    allowed = total;
    asked = false;
    send();
  }
  void send() {
    for (; held > 0 && sent != allowed; --held, ++sent) ++flying;
    if (held > 0 && !std::exchange(asked, true)) {
      outbound.emplace_back([this, count = held] { pool->ask(*this, count); });
    }
  }

  CreditPool* pool = nullptr;
  Wire inbound;
  Wire outbound;
  std::uint32_t held = 0;
  std::uint32_t sent = 0;
  std::uint32_t allowed = 0;
  std::uint32_t flying = 0;
  bool asked = false;
  bool stopped = false;
  bool reported = false;
};

struct World {
  World() {
    for (Sender& sender : senders) sender.pool = &pool;
  }

  // False if that wire was empty.
  bool step(Sender& sender, unsigned wire) {
    if (wire == 0) {
      if (sender.flying == 0) return false;
      overran |= receives == 0;
      --sender.flying;
      --receives;
      ++delivered;
      pool.spend(sender);
    } else {
      Wire& notes = wire == 1 ? sender.inbound : sender.outbound;
      if (notes.empty() || (wire == 1 && sender.stopped)) return false;
      notes.front()();
      notes.pop_front();
    }
    post(0);
    return true;
  }
  void post(std::uint32_t count) { stalls += pool.distribute(receives += count) ? 1 : 0; }
  void send(Sender& sender, std::uint32_t count) {
    sender.held += count;
    sender.send();
    settle();
  }
  bool settle() {
    for (int round = 0; round < 100'000; ++round) {
      bool moved = false;
      for (Sender& sender : senders) {
        for (unsigned wire = 0; wire < 3; ++wire) moved |= step(sender, wire);
      }
      if (!moved) return true;
    }
    return false;
  }

  CreditPool pool;
  std::array<Sender, 4> senders;
  std::uint32_t receives = 0;
  std::uint32_t delivered = 0;
  unsigned stalls = 0;
  bool overran = false;
};

BOOST_AUTO_TEST_CASE(no_message_lacks_a_receive_and_no_receive_is_stranded) {
  for (unsigned seed = 1; seed <= 200; ++seed) {
    std::mt19937 random(seed);
    World world;
    std::uint32_t messages = 0;
    std::uint32_t posted = 0;
    for (int step = 0; step < 600; ++step) {
      Sender& sender = world.senders.at(random() % world.senders.size());
      const auto choice = random() % 40;
      const auto count = static_cast<std::uint32_t>(1 + random() % (1 + seed % 40));
      if (choice == 0) {
        posted += count;
        world.post(count);
      } else if (choice == 1) {
        messages += count;
        sender.held += count;
        sender.send();
      } else {
        world.step(sender, static_cast<unsigned>(choice % 3));
      }
    }
    BOOST_TEST_CONTEXT("seed " << seed) {
      BOOST_TEST(world.settle());
      BOOST_TEST(!world.overran);
      BOOST_TEST(!world.pool.is_blocked());
      BOOST_TEST(world.delivered == std::min(messages, posted));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_steady_sender_need_not_ask_twice_and_its_credit_returns_when_it_leaves) {
  World world;
  world.post(256);
  Sender& steady = world.senders[0];
  for (int message = 0; message < 500; ++message) {
    ++steady.held;
    steady.send();
    BOOST_REQUIRE(steady.asked == (message == 0));
    world.settle();
    world.post(1);
  }
  world.pool.close(steady);
  world.senders[1].held = 256;
  world.senders[1].send();
  world.settle();
  BOOST_TEST(world.delivered == 756U);
}

BOOST_AUTO_TEST_CASE(a_stopped_sender_holds_half_and_is_reported_only_with_what_it_holds) {
  World world;
  auto& [stopped, busy, idle, late] = world.senders;
  world.post(65);
  world.send(idle, 1);
  stopped.stopped = true;
  world.send(stopped, 1000);
  world.send(busy, 1000);
  BOOST_TEST(world.delivered >= 33U);
  BOOST_TEST(world.pool.is_blocked());

  // A grant starts the clock again. Another waiter does not.
  const unsigned stalls = world.stalls;
  world.send(late, 1000);
  BOOST_TEST(world.stalls == stalls);
  world.post(1);
  BOOST_TEST(world.stalls == stalls + 1);

  world.settle();
  world.pool.report_unresponsive();
  BOOST_TEST((stopped.reported && !busy.reported && !idle.reported && !late.reported));
  world.pool.close(stopped);
  world.post(0);
  world.settle();
  BOOST_TEST(world.delivered == 66U);
  BOOST_TEST(!world.pool.is_blocked());
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::device::verbs
