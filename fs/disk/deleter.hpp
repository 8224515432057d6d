#pragma once

#include <deque>
#include <functional>
#include <string>
#include <unordered_set>

#include "fs/layer.hpp"
#include "transport/base/synchronized.hpp"

namespace cistern::fs {

// Frees space on one disk later, so that whoever lets go of it may hold any lock, or be the loop.
// Thread-safe.
class Deleter {
 public:
  // Until this is called, space is freed on the spot. `schedule` must see to it that `run_scheduled` is
  // called.
  void defer(std::function<void()> schedule) { schedule_ = std::move(schedule); }
  // `free` deletes all or part of the file `name`.
  void add(std::string name, std::move_only_function<void()> free);

  // These block until all that has been added is freed. The first returns whether there was any.
  bool run();
  void run_scheduled();
  // Before the file is made or written again.
  void await(const std::string& name);

 private:
  struct Queue {
    std::deque<std::pair<std::string, std::move_only_function<void()>>> waiting;
    // With the one that is being freed.
    std::unordered_multiset<std::string> names;
    bool is_scheduled = false;
  };

  std::function<void()> schedule_;
  Synchronized<Queue> queue_;
  std::mutex running_;
};

}  // namespace cistern::fs
