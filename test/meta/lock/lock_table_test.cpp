#include "meta/lock/lock_table.hpp"

#include <array>
#include <random>

#include "test/catch.hpp"

namespace cistern::meta {
namespace {

Lock lock_of(uint32_t rank, uint64_t first, uint64_t last, Lock::Mode mode) {
  Lock lock;
  lock.set_rank(rank);
  lock.set_first(first);
  lock.set_last(last);
  lock.set_mode(mode);
  return lock;
}

TEST_CASE("random range locks conflict as locks on single bytes would") {
  constexpr size_t kBytes = 12;
  std::mt19937 chance(GENERATE(1, 2));
  LockTable table;
  std::array<std::array<Lock::Mode, kBytes>, 3> modes{};
  for (int step = 0; step < 5000; ++step) {
    const uint32_t rank = chance() % modes.size();
    const uint64_t first = chance() % kBytes;
    const uint64_t last = first + chance() % (kBytes - first);
    const auto mode = static_cast<Lock::Mode>(chance() % 3);
    bool conflicts = false;
    for (uint32_t other = 0; other < modes.size(); ++other) {
      for (uint64_t byte = first; other != rank && mode != Lock::FREE && byte <= last; ++byte) {
        conflicts = conflicts || modes.at(other).at(byte) + mode > 2;
      }
    }
    REQUIRE(table.conflict(lock_of(rank, first, last, mode)).has_value() == conflicts);
    if (conflicts) continue;
    table.set(lock_of(rank, first, last, mode));
    for (uint64_t byte = first; byte <= last; ++byte) modes.at(rank).at(byte) = mode;
  }
}

TEST_CASE("neighbouring ranges merge, and flock does not see them") {
  LockTable table;
  table.set(lock_of(0, 0, 4, Lock::EXCLUSIVE));
  table.set(lock_of(0, 5, LockTable::kLastByte, Lock::EXCLUSIVE));
  CHECK(table.count(0) == 1);
  Lock whole = lock_of(1, 0, LockTable::kLastByte, Lock::EXCLUSIVE);
  whole.set_flock(true);
  CHECK_FALSE(table.conflict(whole));
}

}  // namespace
}  // namespace cistern::meta
