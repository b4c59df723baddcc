// A DAT 1.2 consumer. It cannot use test/support, which is written for DAT 2.0.
#pragma once

#include <dat/udat.h>

#include <boost/test/unit_test.hpp>
#include <cstdint>
#include <deque>
#include <vector>

// Ends the case unless the call succeeds.
#define MUST(call) BOOST_REQUIRE_EQUAL((call), DAT_RETURN{DAT_SUCCESS})

namespace dapple::test::dat1 {

inline constexpr DAT_TIMEOUT kPatience = 60'000'000;
inline constexpr DAT_VLEN k4GiB = DAT_VLEN{1} << 32;

constexpr DAT_RETURN error(DAT_RETURN_TYPE type, DAT_RETURN_SUBTYPE subtype = DAT_NO_SUBTYPE) {
  return DAT_CLASS_ERROR | static_cast<DAT_RETURN>(type) | static_cast<DAT_RETURN>(subtype);
}

DAT_CONTEXT cookie(std::uint64_t value);
// Every count differs from the others, so that a field in the wrong place shows.
DAT_EP_ATTR endpoint_attributes();

DAT_EVENT expect_event(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number);
DAT_DTO_COMPLETION_EVENT_DATA expect_success(DAT_EVD_HANDLE evd, std::uint64_t cookie);

struct Region {
  std::vector<std::uint8_t> bytes;
  DAT_LMR_HANDLE lmr = nullptr;
  DAT_LMR_CONTEXT local_key = 0;
  DAT_RMR_CONTEXT remote_key = 0;

  [[nodiscard]] DAT_VADDR address() const { return reinterpret_cast<std::uintptr_t>(bytes.data()); }
  [[nodiscard]] DAT_LMR_TRIPLET part(std::size_t offset, DAT_VLEN length) const;
  [[nodiscard]] DAT_LMR_TRIPLET all() const { return part(0, bytes.size()); }
  [[nodiscard]] DAT_RMR_TRIPLET remote() const;
};

struct Endpoint {
  DAT_EP_HANDLE handle = nullptr;
  DAT_EVD_HANDLE receives = nullptr;
  DAT_EVD_HANDLE requests = nullptr;
  DAT_EVD_HANDLE connection = nullptr;
};

// The adapter that DAPPLE_TEST_ADAPTER names, with a PZ and a listener.
struct Consumer {
  Consumer();
  Consumer(const Consumer&) = delete;
  Consumer& operator=(const Consumer&) = delete;
  ~Consumer();

  [[nodiscard]] DAT_EVD_HANDLE evd(unsigned flags) const;
  // Zeroed if `seed` is.
  Region& region(std::size_t size, unsigned seed = 0);
  [[nodiscard]] Endpoint endpoint(DAT_SRQ_HANDLE srq = nullptr) const;
  void connect(const Endpoint& from, DAT_CONN_QUAL to, std::string private_data = {}) const;
  [[nodiscard]] DAT_CR_HANDLE next_request() const;
  void join(const Endpoint& active, const Endpoint& passive) const;

  DAT_IA_HANDLE ia = nullptr;
  DAT_EVD_HANDLE async = nullptr;
  DAT_IA_ATTR limits{};
  DAT_PZ_HANDLE pz = nullptr;
  DAT_EVD_HANDLE listener_events = nullptr;
  DAT_PSP_HANDLE listener = nullptr;
  DAT_CONN_QUAL qualifier = 0;
  std::deque<Region> regions;
};

}  // namespace dapple::test::dat1
