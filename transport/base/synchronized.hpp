#pragma once

#include <mutex>
#include <utility>

#include "transport/base/invariant.hpp"

namespace cistern {

// Access to what a mutex guards, for as long as it holds that mutex.
template <class T>
class [[nodiscard]] Locked {
 public:
  Locked(std::unique_lock<std::mutex> lock, T& value) : lock_(std::move(lock)), value_(&value) {}

  explicit operator bool() const { return lock_.owns_lock(); }
  T* operator->() const {
    INVARIANT(lock_.owns_lock());
    return value_;
  }
  T& operator*() const { return *operator->(); }

  // Around what blocks, and every `co_await`.
  void unlock() { lock_.unlock(); }
  void relock() { lock_.lock(); }
  // For a condition variable.
  std::unique_lock<std::mutex>& native() { return lock_; }

 private:
  std::unique_lock<std::mutex> lock_;
  T* value_;
};

// A value that can be reached only through its mutex.
template <class T>
class Synchronized {
 public:
  Synchronized() = default;
  template <class... Args>
  explicit Synchronized(std::in_place_t /*tag*/, Args&&... args) : value_(std::forward<Args>(args)...) {}

  Locked<T> lock() { return {std::unique_lock(mutex_), value_}; }
  Locked<const T> lock() const { return {std::unique_lock(mutex_), value_}; }
  // False if someone has it.
  Locked<T> try_lock() { return {std::unique_lock(mutex_, std::try_to_lock), value_}; }

 private:
  mutable std::mutex mutex_;
  T value_{};
};

}  // namespace cistern
