#include "test/slow_store/conditions.hpp"

#include <fmt/format.h>

#include <thread>

namespace slow_store {

int Conditions::enter(const std::string& call, Effect effect) {
  std::unique_lock lock(mutex_);
  ++counts_[call];
  changed_.wait(lock, [&] { return settings_["paused"] == 0; });
  if (const int64_t error = settings_["fail_" + call]; error != 0) return static_cast<int>(-error);
  if (effect == Effect::kChange) {
    ++counts_["held"];
    changed_.wait(lock, [&] { return settings_["steps"] != 0; });
    --counts_["held"];
    if (settings_["steps"] > 0) --settings_["steps"];
  }
  const std::chrono::microseconds latency(settings_["latency_us"]);
  lock.unlock();
  std::this_thread::sleep_for(latency);
  return 0;
}

void Conditions::leave(Effect effect) {
  const std::scoped_lock lock(mutex_);
  if (effect == Effect::kChange) ++counts_["changes"];
}

int Conditions::failure(const std::string& call) {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(-settings_["fail_" + call]);
}

void Conditions::transfer(const std::string& call, size_t bytes) {
  std::unique_lock lock(mutex_);
  counts_[call + "_bytes"] += static_cast<int64_t>(bytes);
  const int64_t bandwidth = settings_["bandwidth"];
  if (bandwidth == 0) return;
  const std::chrono::nanoseconds needed(static_cast<int64_t>(bytes) * 1'000'000'000 / bandwidth);
  const auto now = std::chrono::steady_clock::now();
  const int64_t best = settings_["best_streams"];
  const int64_t streams = ++counts_["streams"];
  counts_["most_streams"] = std::max(counts_["most_streams"], streams);
  auto done = link_free_ =
      std::max(link_free_, now) + (best > 0 ? needed * std::max(streams, best) / best : needed);
  done = std::max(done, now + needed * best);
  lock.unlock();
  std::this_thread::sleep_until(done);
  lock.lock();
  --counts_["streams"];
}

void Conditions::set(const std::string& name, int64_t value) {
  const std::scoped_lock lock(mutex_);
  settings_[name] = value;
  changed_.notify_all();
}

bool Conditions::is_on(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return settings_[name] != 0;
}

std::string Conditions::counts() {
  const std::scoped_lock lock(mutex_);
  std::string fields;
  for (const auto& [name, count] : counts_)
    fields += fmt::format("{}\"{}\": {}", fields.empty() ? "" : ", ", name, count);
  return "{" + fields + "}";
}

}  // namespace slow_store
