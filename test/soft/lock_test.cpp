#include "core/lock.hpp"

#include <boost/test/unit_test.hpp>
#include <thread>

#include "soft/rig.hpp"

BOOST_AUTO_TEST_SUITE(locks)

BOOST_AUTO_TEST_CASE(a_contenders_turn_comes_and_the_holder_then_cannot_pass_it) {
  using dapple::core::Lock;
  for (const Lock::Turn turn : {Lock::Turn::next, Lock::Turn::soon}) {
    Lock lock(turn);
    bool contender_has_had_it = false;
    lock.lock();
    std::thread contender([&] {
      const std::lock_guard guard(lock);
      contender_has_had_it = true;
    });
    BOOST_TEST(rig::poll_until({}, [&] { return lock.owes_turn(); }));
    lock.unlock();
    lock.lock();
    BOOST_TEST(contender_has_had_it);
    lock.unlock();
    contender.join();
  }
}

BOOST_AUTO_TEST_SUITE_END()
