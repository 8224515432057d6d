#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <string>

namespace slow_store {

// How badly the store behaves, and counts of what it was asked. Thread-safe.
//
// Settings:
//   latency_us=N     added to every call
//   bandwidth=N      bytes a second, shared by all reads and writes; 0 for no cap
//   best_streams=N   one transfer gets 1/N of that, and more than N at once get N/that many of it in all
//   parallel_writes=0|1  a file that is opened from now on takes several writes at once, if they don't extend
//   it;
//                    needs Linux 6.2 and libfuse 3.15
//   paused=0|1       all calls wait
//   steps=N          let N more changes through, one at a time, then hold them; -1 for no limit
//   fail_CALL=ERRNO  that call fails; 0 to mend it
//   fail_closed, fail_long  the same for changes of names below /closed, and of those over 143 bytes
// Counts: each call by its name, read_bytes, write_bytes, changes (finished), held (waiting for a step); and
// under a cap, the most_streams at once.
class Conditions {
 public:
  enum class Effect { kNone, kChange };

  // Waits as the settings say. Returns 0, after which `leave` must follow, or a negative errno.
  int enter(const std::string& call, Effect effect);
  void leave(Effect effect);
  // For a call that costs nothing: 0, or a negative errno.
  int failure(const std::string& call);
  void transfer(const std::string& call, size_t bytes);

  void set(const std::string& name, int64_t value);
  bool is_on(const std::string& name);
  // As a JSON object.
  std::string counts();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, int64_t> settings_{{"steps", -1}};
  std::map<std::string, int64_t> counts_;
  std::chrono::steady_clock::time_point link_free_;
};

}  // namespace slow_store
