#include "core/lock.hpp"

#include <boost/test/unit_test.hpp>
#include <chrono>
#include <thread>

BOOST_AUTO_TEST_SUITE(locks)

BOOST_AUTO_TEST_CASE(a_holder_that_takes_the_lock_again_at_once_starves_nobody) {
  using dapple::core::Lock;
  for (const Lock::Turn turn : {Lock::Turn::next, Lock::Turn::soon}) {
    Lock lock(turn);
    bool contender_has_had_it = false;
    lock.lock();
    std::thread contender([&] {
      const std::lock_guard guard(lock);
      contender_has_had_it = true;
    });
    // Far more than it takes, so that a busy machine may start the thread late.
    for (int holds = 0; holds < 5000 && !contender_has_had_it; ++holds) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      lock.unlock();
      lock.lock();
    }
    BOOST_TEST(contender_has_had_it);
    lock.unlock();
    contender.join();
  }
}

BOOST_AUTO_TEST_SUITE_END()
