#include "test/catch.hpp"
#include "transport/base/backoff.hpp"
#include "transport/base/moving_rate.hpp"

namespace cistern {
namespace {

TEST_CASE("pauses double up to their limit, however many there are") {
  Backoff backoff(10ms, 35ms);
  for (const Duration pause : {10ms, 20ms, 35ms}) CHECK(backoff.next() == pause);
  CHECK(backoff.total() == 65ms);
  for (int attempt = 0; attempt < 100; ++attempt) backoff.next();
  CHECK(backoff.next() == 35ms);
  backoff.reset();
  CHECK(backoff.next() == 10ms);
}

TEST_CASE("a moving rate forgets old work") {
  MovingRate rate(2s);
  rate.add(1000, 1s);
  CHECK(rate.per_second() == 1000);
  CHECK(rate.per_second(1s) == 500);
  for (int second = 0; second < 30; ++second) rate.add(10, 1s);
  CHECK(std::abs(rate.per_second() - 10) < 0.1);
}

}  // namespace
}  // namespace cistern
