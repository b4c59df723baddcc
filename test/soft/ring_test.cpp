#include "device/soft/shm/ring.hpp"

#include <sys/stat.h>

#include <boost/test/unit_test.hpp>
#include <deque>
#include <random>

#include "device/soft/shm/shared_file.hpp"
#include "soft/rig.hpp"

using namespace dapple::device::soft;

namespace {

struct RingFixture {
  dapple::Descriptor file = create_shared_file("test-ring", Ring::kCapacity);
  Mapping memory{file, 0, Ring::kCapacity};
  std::atomic<std::uint64_t> consumed{0};
  RingWriter writer{memory.data(), consumed};
  RingReader reader{memory.data()};
  std::deque<std::vector<std::byte>> sent;

  bool write(const std::vector<std::byte>& record, bool one_of_many = false) {
    const auto size = static_cast<std::uint32_t>(record.size());
    std::byte* room = writer.reserve(size, one_of_many);
    if (room == nullptr) return false;
    std::memcpy(room, record.data(), size);
    writer.publish(size);
    sent.push_back(record);
    return true;
  }

  // Whether the reader finds the next record sent, or nothing if none is left.
  bool read_matches() {
    const Bytes record = reader.peek();
    bool same = record.empty();
    if (!sent.empty()) {
      same = std::equal(record.begin(), record.end(), sent.front().begin(), sent.front().end());
      sent.pop_front();
      reader.consume(record.size());
    }
    consumed = reader.position();
    return same && !reader.corrupt();
  }

  [[nodiscard]] std::size_t backed_bytes() const {
    struct stat status {};
    ::fstat(file.get(), &status);
    return static_cast<std::size_t>(status.st_blocks) * 512;
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(ring, RingFixture)

BOOST_AUTO_TEST_CASE(records_of_any_size_arrive_whole_and_in_order) {
  std::mt19937 random(1);
  for (int round = 0; round < 400; ++round) {
    const std::uint32_t largest = round % 3 == 0 ? 56 : writer.largest_record();
    for (auto count = random() % 200; count != 0; --count) {
      if (!write(std::vector(1 + random() % largest, static_cast<std::byte>(random())))) break;
    }
    for (auto count = random() % 250; count != 0; --count) BOOST_REQUIRE(read_matches());
    if (round % 7 == 0) writer.trim();
  }
}

BOOST_AUTO_TEST_CASE(handing_lines_back_spoils_no_record) {
  const rig::Tuned tuned({.hand_back_lines = true});
  std::mt19937 random(2);
  unsigned taken = 0;
  for (int round = 0; round < 400; ++round) {
    for (auto count = random() % 200; count != 0; --count) {
      const auto size = static_cast<std::uint32_t>(1 + random() % writer.largest_record());
      if (!write(std::vector(size, static_cast<std::byte>(1 + random() % 255)))) break;
      writer.prepare_next(size, true);
    }
    for (auto count = random() % 30; count != 0; --count) {
      if (const Record record = reader.front(); !record.empty() && count % 4 != 0) {
        BOOST_REQUIRE(std::ranges::equal(record, sent.front()));
        ++taken;
        sent.pop_front();
        reader.pop(record, true);
        consumed = reader.position();
      } else {
        BOOST_REQUIRE(read_matches());
      }
    }
  }
  BOOST_TEST(taken > 1000U);
}

BOOST_AUTO_TEST_CASE(an_old_payload_never_passes_for_a_record) {
  const auto pass = [this](const std::vector<std::byte>& record) {
    return write(record) && read_matches() && read_matches();
  };
  const std::vector small{std::byte{1}};
  std::uint32_t per_lap = 0;
  while (reader.position() < Ring::kCapacity) BOOST_REQUIRE(pass(small));
  for (; reader.position() < 2 * std::uint64_t{Ring::kCapacity}; ++per_lap) pass(small);

  // The third line of this lap will hold what the third record of the next lap starts with.
  const std::uint64_t first_word = Ring::word_at(memory.data());
  const std::uint64_t forged = first_word + std::uint64_t{Ring::kNumberStep} * (per_lap + 2);
  std::vector<std::byte> payload(dapple::kCacheLine);
  std::memcpy(&payload[dapple::kCacheLine - Ring::kWordSize], &forged, sizeof forged);
  BOOST_REQUIRE(pass(payload));
  for (std::uint32_t count = 0; count < 2 * per_lap; ++count) {
    BOOST_REQUIRE(pass(small));
    if (reader.position() == 3 * std::uint64_t{Ring::kCapacity} + 3 * dapple::kCacheLine) {
      BOOST_TEST(Ring::word_at(memory.data() + 2 * dapple::kCacheLine).load() == forged);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_full_ring_refuses_until_the_reader_moves) {
  const std::vector<std::byte> record(1000);
  while (write(record)) {
  }
  BOOST_TEST(sent.size() >= Ring::kCapacity / 1024 - 2);
  BOOST_TEST(sent.size() <= Ring::kCapacity / 1024);
  for (int i = 0; i < 2; ++i) BOOST_REQUIRE(read_matches());
  BOOST_TEST(write(record));
}

BOOST_AUTO_TEST_CASE(the_largest_record_always_fits_an_empty_ring) {
  for (int round = 0; round < 100; ++round) {
    const std::vector<std::byte> record(writer.largest_record());
    // A skip must be read before there is room behind it.
    BOOST_REQUIRE(write(record) || (read_matches() && write(record)));
    BOOST_REQUIRE(read_matches());
    if (round == 49) BOOST_TEST(record.size() == Ring::kMaxRecord);
    if (round % 50 == 49) writer.trim();
  }
}

BOOST_AUTO_TEST_CASE(what_a_ring_would_take_it_does_take) {
  std::mt19937 random(2);
  int taken = 0;
  for (int round = 0; round < 400; ++round) {
    auto left = static_cast<std::uint32_t>(1 + random() % (round % 2 == 0 ? 190'000 : 9'000));
    const bool promised = writer.would_take(left);
    taken += promised ? 1 : 0;
    while (promised && left != 0) {
      const std::vector<std::byte> record(std::min(left, writer.largest_record()));
      BOOST_REQUIRE(write(record));
      left -= static_cast<std::uint32_t>(record.size());
    }
    if (!promised) BOOST_REQUIRE(write({std::byte{1}}) || !sent.empty() || read_matches());
    if (random() % 2 == 0) continue;
    while (!sent.empty()) BOOST_REQUIRE(read_matches());
    if (random() % 3 == 0) writer.trim();
  }
  BOOST_TEST(taken > 200);
}

BOOST_AUTO_TEST_CASE(one_ring_of_many_stays_small_while_its_reader_keeps_up) {
  const auto pass_records = [this](bool one_of_many) {
    for (int i = 0; i < 200; ++i) {
      BOOST_REQUIRE(write(std::vector<std::byte>(1040), one_of_many) && read_matches());
    }
  };
  pass_records(true);
  BOOST_TEST(backed_bytes() == 16U * 1024);
  pass_records(false);
  BOOST_TEST(backed_bytes() == 64U * 1024);
}

BOOST_AUTO_TEST_CASE(a_trimmed_ring_keeps_at_most_two_pages) {
  for (int i = 0; i < 200; ++i) BOOST_REQUIRE(write(std::vector<std::byte>(1000)));
  while (!sent.empty()) BOOST_REQUIRE(read_matches());
  BOOST_TEST(backed_bytes() >= 200'000U);
  writer.trim();
  BOOST_TEST(backed_bytes() <= 2 * page_size());
  BOOST_TEST((write({std::byte{7}}) && read_matches()));
}

BOOST_AUTO_TEST_CASE(impossible_sizes_are_corruption) {
  for (const std::uint32_t size : {0U, Ring::kMaxRecord + 1, Ring::kCapacity, Ring::kSkip}) {
    RingFixture fresh;
    Ring::word_at(fresh.memory.data()) = std::uint64_t{size} << 32 | Ring::kFirstNumber;
    BOOST_TEST(fresh.reader.peek().empty());
    BOOST_TEST(fresh.reader.corrupt());
  }
}

BOOST_AUTO_TEST_SUITE_END()
