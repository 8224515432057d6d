#include "transport/async/waiting.hpp"

#include "test/catch.hpp"

namespace cistern {
namespace {

TEST_CASE("waiters that take turns to time out do not pile up") {
  Loop loop;
  AsyncCondVar signal(loop);
  int waits = 0;
  for (const Duration timeout : {Duration(200us), Duration(330us)}) {
    loop.spawn([&, timeout]() -> Task<> {
      while (++waits < 500) co_await signal.wait(timeout);
      loop.stop();
    });
  }
  loop.run();
  CHECK(signal.waiters() <= 8);
  loop.abandon();
}

}  // namespace
}  // namespace cistern
