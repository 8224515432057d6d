#pragma once

#include <optional>

#include "transport/async/loop.hpp"

namespace cistern {

// Runs `work` on the loop `there`, and resumes on the loop `here` with its result. `work` must own what it
// uses, since the caller may be abandoned meanwhile. Neither loop may be destroyed while the other runs it.
template <class T>
Task<T> run_on(Loop& there, Loop& here, std::move_only_function<Task<T>()> work) {
  const auto done = here.make_timer(kNoDeadline);
  const auto result = std::make_shared<std::optional<T>>();
  there.spawn([&here, work = std::move(work), result, timer = done.get()]() mutable -> Task<> {
    *result = co_await work();
    here.post([&here, timer] { here.wake(*timer); });
  });
  co_await Loop::wait(*done);
  co_return std::move(**result);
}

}  // namespace cistern
