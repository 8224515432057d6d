#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/status/node_status.hpp"
#include "transport/base/time.hpp"

namespace cistern::daemon {

// Shows a daemon's {"progress"} lines on standard error: as a bar on a terminal, and anywhere what keeps
// failing, as do its {"alert"} lines.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { wipe(); }

  // Other lines are ignored.
  void show(const Json& line);
  // For a wait of which the daemon says nothing.
  void show_waiting();
  void show_activity(std::string_view what) { draw(what, std::nullopt, {}); }
  void wipe();

 private:
  void draw(std::string_view label, std::optional<double> fraction, const std::string& detail);
  void show_drain(const JobDrain& drain);
  void show_warm(const Json& tally);
  [[nodiscard]] double seconds_waited() const {
    return std::chrono::duration<double>(Clock::now() - began_).count();
  }

  Instant began_ = Clock::now();
  uint64_t most_bytes_ = 0;
  std::string last_error_;
  bool drawn_ = false;
};

// " at 2 GiB/s, about 12 s left", as far as that is known.
std::string describe_pace(const JobDrain& drain);

}  // namespace cistern::daemon
