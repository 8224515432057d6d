#pragma once

#include "tools/bypass/cached_file.hpp"

namespace cistern::bypass {

// What is known of one of the program's descriptor numbers. Any thread or signal handler may use it.
//
// The daemon is asked only once a descriptor has shown that it reads much, so small files and a few samples
// from a large one cost nothing more.
class Descriptor {
 public:
  // Null for a number that is out of range.
  static Descriptor* at(int fd);

  // Gives `work` the cache's file, if there is one, and returns what that gives. The program wants `length`
  // bytes.
  template <class Work>
  std::invoke_result_t<Work, const CachedFile&> with_cached_file(int fd, size_t length, const Work& work) {
    if (!enter() && !(is_worth_asking(length) && ask(fd) && enter())) return std::nullopt;
    const bool is_behind = cached_.is_behind(fd);
    const auto outcome = is_behind ? work(cached_) : std::nullopt;
    if (!is_behind) forget();
    if (is_behind && !outcome && !cached_.holds()) state_ |= kEnding;
    leave();
    return outcome;
  }
  void note_through_mount(size_t length) { through_mount_.fetch_add(length, std::memory_order_relaxed); }
  void note_closing();

 private:
  // Beside the number of calls that are using `cached_`.
  static constexpr uint32_t kChanging = 1U << 31U;
  static constexpr uint32_t kOpen = 1U << 30U;
  static constexpr uint32_t kEnding = 1U << 29U;

  bool enter();
  void leave();
  void forget();
  [[nodiscard]] bool is_worth_asking(size_t length) const;
  bool ask(int fd);

  std::atomic<uint32_t> state_;
  std::atomic<bool> has_asked_;
  // Since it last asked.
  std::atomic<uint64_t> through_mount_;
  CachedFile cached_;
};

}  // namespace cistern::bypass
