#pragma once

#include "daemon/ipc/json.hpp"
#include "daemon/lifecycle/mount_lifecycle.hpp"
#include "daemon/options/places.hpp"

namespace cistern::daemon {

// The tasks of `cistern run` that use the mount. One that was made for them ends with the last.
class TaskRegistry {
 public:
  TaskRegistry(Loop& loop, PreemptionMode& preemption, MountLifecycle& lifecycle,
               const MountOptions& options);

  // From when the mount is ready.
  Task<> run();

  // EADDRINUSE if the mount is another job's.
  Result<> admit(const Json& request, const std::filesystem::path& backing);
  [[nodiscard]] Json places() const { return places_of(options_); }
  // While a task that has ended waits for the drain, and for a while after, the others may be killed for it.
  Task<> warn_of_departure(bool has_failed);
  // Returns whether the mount ends with it. It is kept waiting while that depends on tasks that have yet to
  // come.
  Task<bool> dismiss();

  [[nodiscard]] uint32_t tasks() const { return tasks_; }
  [[nodiscard]] bool is_last_task() const;

 private:
  PreemptionMode& preemption_;
  MountLifecycle& lifecycle_;
  const MountOptions& options_;
  AsyncCondVar changed_;
  Instant ready_at_;
  uint32_t tasks_ = 0;
  uint64_t arrivals_ = 0;
};

}  // namespace cistern::daemon
