#pragma once

#include "transport/async/waiting.hpp"

namespace cistern {

// The coroutines that use one owner, which must `join` them before it is destroyed. Used only on the loop.
class TaskGroup {
  struct Leave {
    void operator()(TaskGroup* group) const {
      if (--group->tasks_ == 0) group->emptied_.notify_all();
    }
  };

 public:
  // Counts as one of its tasks for as long as it lives.
  using Guard = std::unique_ptr<TaskGroup, Leave>;

  explicit TaskGroup(Loop& loop) : loop_(loop), emptied_(loop) {}

  // For a coroutine that someone else runs, such as the answer to a request.
  [[nodiscard]] Guard enter() {
    ++tasks_;
    return Guard(this);
  }

  // As Loop::spawn.
  void spawn(std::move_only_function<Task<>()> start) {
    loop_.spawn([guard = enter(), start = std::move(start)]() mutable { return start(); });
  }

  Task<> join() {
    while (tasks_ > 0) co_await emptied_.wait();
  }

 private:
  Loop& loop_;
  AsyncCondVar emptied_;
  size_t tasks_ = 0;
};

}  // namespace cistern
