#include <sys/eventfd.h>

#include <future>
#include <semaphore>
#include <thread>

#include "test/catch.hpp"
#include "transport/async/thread_pool.hpp"
#include "transport/async/waiting.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern {
namespace {

using ThreadId = std::thread::id;
constexpr auto kBrief = BlockingPool::Kind::kBrief;

class RunningLoop {
 public:
  RunningLoop() = default;
  RunningLoop(const RunningLoop&) = delete;
  ~RunningLoop() {
    loop.stop();
    thread_.join();
    pool.join();
    loop.abandon();
  }

  [[nodiscard]] ThreadId own_thread() const { return thread_.get_id(); }

  template <class T>
  T borrow_for(const std::function<Task<T>()>& work) {
    std::future<T> result;
    {
      const Loop::Borrower borrower(loop);
      result = start(work);
    }
    return result.get();
  }

  // The loop's own thread may happen to be running it, and `work` is then tried again.
  template <class T>
  T as_borrower(std::function<Task<T>()> work) {
    const ThreadId caller = std::this_thread::get_id();
    for (int attempt = 0; attempt < 1000; ++attempt, std::this_thread::sleep_for(1ms)) {
      const auto result = borrow_for<std::optional<T>>([&]() -> Task<std::optional<T>> {
        if (std::this_thread::get_id() != caller) co_return std::nullopt;
        co_return co_await work();
      });
      if (result) return *result;
    }
    throw std::runtime_error("the idle loop was never lent");
  }

  template <class T>
  T on_own_thread(const std::function<Task<T>()>& work) {
    return start(work).get();
  }

  Loop loop;
  ThreadPool pool{loop, 1};

 private:
  template <class T>
  std::future<T> start(const std::function<Task<T>()>& work) {
    const auto result = std::make_shared<std::promise<T>>();
    loop.spawn([result, &work]() -> Task<> { result->set_value(co_await work()); });
    return result->get_future();
  }

  std::thread thread_{[this] { loop.run(); }};
};

TEST_CASE("a borrower makes the brief calls itself, and leaves others to the pool") {
  RunningLoop running;
  const auto caller_of = [&](BlockingPool::Kind kind) {
    return running.as_borrower<ThreadId>(
        [&] { return running.pool.run([] { return std::this_thread::get_id(); }, kind); });
  };
  CHECK(caller_of(kBrief) == std::this_thread::get_id());
  CHECK(caller_of(BlockingPool::Kind::kAny) != std::this_thread::get_id());
}

TEST_CASE("the loop's own thread makes a brief call itself, unless it has more to do") {
  RunningLoop running;
  const bool is_busy = GENERATE(false, true);
  const auto caller = running.on_own_thread<ThreadId>([&] {
    for (int work = 0; is_busy && work < 1000; ++work) running.loop.post([] {});
    return running.pool.run([] { return std::this_thread::get_id(); }, kBrief);
  });
  CHECK((caller == running.own_thread()) == !is_busy);
}

TEST_CASE("a deputy runs the loop while a call holds its own thread up, and then gives it back") {
  RunningLoop running;
  std::binary_semaphore thawed(0);
  for (int round = 0; round < 20; ++round) {
    ThreadId caller;
    ThreadId stood_in;
    REQUIRE(running.on_own_thread<bool>([&] {
      const auto hang = [&] {
        caller = std::this_thread::get_id();
        running.loop.spawn([&]() -> Task<> {
          co_await running.loop.sleep(round * 300us);
          stood_in = std::this_thread::get_id();
          thawed.release();
        });
        return thawed.try_acquire_for(30s);
      };
      return running.pool.run(hang, kBrief);
    }));
    CHECK(stood_in != caller);
    // Others borrow it while it changes hands.
    running.borrow_for<bool>([]() -> Task<bool> { co_return true; });
  }
  CHECK(running.on_own_thread<ThreadId>([&]() -> Task<ThreadId> {
    co_await running.loop.stop_lending();
    co_return std::this_thread::get_id();
  }) == running.own_thread());
}

TEST_CASE("a timer that a borrower has set rings after it has gone") {
  RunningLoop running;
  const auto woken_on = running.as_borrower<ThreadId>([&]() -> Task<ThreadId> {
    co_await running.loop.sleep(200ms);
    co_return std::this_thread::get_id();
  });
  CHECK(woken_on == running.own_thread());
}

TEST_CASE("the loop goes on while a borrower's brief call hangs") {
  RunningLoop running;
  std::binary_semaphore thawed(0);
  CHECK(running.as_borrower<bool>([&] {
    running.loop.spawn([&]() -> Task<> {
      co_await running.loop.sleep(20ms);
      thawed.release();
    });
    return running.pool.run([&] { return thawed.try_acquire_for(30s); }, kBrief);
  }));
}

TEST_CASE("lending stops only once a hung call has ended, and the loop goes on meanwhile") {
  RunningLoop running;
  std::binary_semaphore thawed(0);
  std::promise<bool> had_ended;
  std::atomic<bool> has_ended = false;
  running.as_borrower<bool>([&] {
    running.loop.spawn([&]() -> Task<> {
      co_await running.loop.sleep(5ms);
      co_await running.loop.stop_lending();
      had_ended.set_value(has_ended);
    });
    running.loop.spawn([&]() -> Task<> {
      co_await running.loop.sleep(50ms);
      thawed.release();
    });
    return running.pool.run([&] { return has_ended = thawed.try_acquire_for(30s); }, kBrief);
  });
  CHECK(had_ended.get_future().get());
}

// As UCX's worker, it signals only the first event after it has been armed.
class Doorbell final : public Poller {
 public:
  bool progress() override {
    is_armed_ = false;
    const bool has_rung = has_rung_.exchange(false);
    if (has_rung) heard.release();
    return has_rung;
  }
  bool arm() override {
    eventfd_t count = 0;
    ::eventfd_read(event_.get(), &count);
    signals_ = true;
    return is_armed_ = !has_rung_;
  }
  [[nodiscard]] bool is_armed() const override { return is_armed_; }
  [[nodiscard]] int wake_descriptor() const override { return event_.get(); }

  void use() { is_armed_ = signals_ = false; }
  void ring() {
    has_rung_ = true;
    if (signals_.exchange(false)) ::eventfd_write(event_.get(), 1);
  }

  std::binary_semaphore heard{0};

 private:
  UniqueFd event_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  bool is_armed_ = false;
  std::atomic<bool> signals_ = false;
  std::atomic<bool> has_rung_ = false;
};

TEST_CASE("an event is heard during a loan, and after a borrower has used its source") {
  Doorbell bell;
  RunningLoop running;
  running.loop.post([&] { running.loop.add_poller(bell); });
  for (int round = 0; round < 100; ++round) {
    const bool rings_during_loan = round % 2 == 0;
    running.as_borrower<bool>([&]() -> Task<bool> {
      rings_during_loan ? bell.ring() : bell.use();
      std::this_thread::sleep_for(round * 2us);
      co_return true;
    });
    if (!rings_during_loan) bell.ring();
    REQUIRE(bell.heard.try_acquire_for(30s));
  }
}

TEST_CASE("a loop that has stopped lending runs only on its own thread") {
  RunningLoop running;
  const auto where = []() -> Task<ThreadId> { co_return std::this_thread::get_id(); };
  const auto resumed_on = running.as_borrower<ThreadId>([&]() -> Task<ThreadId> {
    co_await running.loop.stop_lending();
    co_return co_await where();
  });
  CHECK(resumed_on == running.own_thread());
  for (int turn = 0; turn < 20; ++turn) CHECK(running.borrow_for<ThreadId>(where) == running.own_thread());
}

TEST_CASE("what many threads post runs once each, one at a time, and in each thread's order") {
  constexpr int kPosts = 3000;
  RunningLoop running;
  std::array<int, 4> next{};
  std::atomic<bool> is_running = false;
  std::atomic<int> faults = 0;
  std::counting_semaphore<> finished(0);
  const auto post_all = [&](size_t poster) {
    for (int number = 0; number < kPosts; ++number) {
      std::optional<Loop::Borrower> borrower;
      if ((number + poster) % 5 != 0) borrower.emplace(running.loop);
      running.loop.post([&, poster, number] {
        if (is_running.exchange(true) || next.at(poster)++ != number) ++faults;
        is_running = false;
        if (number + 1 == kPosts) finished.release();
      });
      // So that the loop's own thread falls asleep now and then.
      if (number % 50 == 0) std::this_thread::sleep_for(200us);
    }
  };
  std::vector<std::jthread> posters;
  posters.reserve(next.size());
  for (size_t poster = 0; poster < next.size(); ++poster) posters.emplace_back(post_all, poster);
  for (size_t poster = 0; poster < next.size(); ++poster) REQUIRE(finished.try_acquire_for(30s));
  CHECK(faults == 0);
}

}  // namespace
}  // namespace cistern
