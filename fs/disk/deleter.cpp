#include "fs/disk/deleter.hpp"

#include <utility>

namespace cistern::fs {

void Deleter::add(std::string name, std::move_only_function<void()> free) {
  if (!schedule_) return free();
  auto queue = queue_.lock();
  queue->names.insert(name);
  queue->waiting.emplace_back(std::move(name), std::move(free));
  if (std::exchange(queue->is_scheduled, true)) return;
  queue.unlock();
  schedule_();
}

bool Deleter::run() {
  if (queue_.lock()->names.empty()) return false;
  const std::scoped_lock turn(running_);
  for (auto queue = queue_.lock(); !queue->waiting.empty();) {
    auto [name, free] = std::move(queue->waiting.front());
    queue->waiting.pop_front();
    queue.unlock();
    std::exchange(free, nullptr)();
    queue.relock();
    queue->names.erase(queue->names.find(name));
  }
  return true;
}

void Deleter::run_scheduled() {
  queue_.lock()->is_scheduled = false;
  run();
}

void Deleter::await(const std::string& name) {
  const bool is_pending = queue_.lock()->names.contains(name);
  if (is_pending) run();
}

}  // namespace cistern::fs
