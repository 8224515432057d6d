#include "daemon/lifecycle/task_registry.hpp"

#include "daemon/host/control_endpoint.hpp"

namespace cistern::daemon {
namespace {

// Not all tasks of a step need use Cistern.
constexpr Duration kTimeoutForLateTasks = 5s;
constexpr Duration kTimeoutForFirstTask = 30s;

}  // namespace

TaskRegistry::TaskRegistry(Loop& loop, PreemptionMode& preemption, MountLifecycle& lifecycle,
                           const MountOptions& options)
    : preemption_(preemption), lifecycle_(lifecycle), options_(options), changed_(loop) {}

Task<> TaskRegistry::run() {
  ready_at_ = Clock::now();
  if (options_.scope != MountScope::kTasks) co_return;
  if (!co_await changed_.wait_until([this] { return arrivals_ > 0; }, kTimeoutForFirstTask))
    lifecycle_.stop();
}

Result<> TaskRegistry::admit(const Json& request, const std::filesystem::path& backing) {
  const std::string& allocation = options_.launch.allocation;
  const bool is_for_it = options_.scope == MountScope::kTasks
                             ? request.value("group", "") == key_of(options_.task_group)
                             : allocation.empty() || request.value("allocation", "") == key_of(allocation);
  if (!is_for_it || request.value("backing", "") != key_of(backing.native())) {
    return fail(EADDRINUSE, "the job {} has {} mounted there; choose another MOUNTPOINT",
                printable(options_.job), printable(backing.native()));
  }
  if (request.value("read_only", false) && !options_.read_only)
    return fail(
        EINVAL,
        "--read-only: the mount that is there already can be written; give another --job and MOUNTPOINT");
  if (!lifecycle_.is_serving()) return fail(ESHUTDOWN);
  ++tasks_;
  ++arrivals_;
  changed_.notify_all();
  return {};
}

bool TaskRegistry::is_last_task() const {
  return options_.scope == MountScope::kTasks && tasks_ == 1 && arrivals_ >= options_.launch.tasks_here;
}

Task<> TaskRegistry::warn_of_departure(bool has_failed) {
  // A mount that stays has further steps to serve.
  return preemption_.declare(has_failed || options_.scope == MountScope::kTasks ? 60s : 4s);
}

Task<bool> TaskRegistry::dismiss() {
  const uint64_t arrived = arrivals_;
  if (--tasks_ > 0 || options_.scope != MountScope::kTasks) co_return false;
  const auto is_settled = [&] { return arrivals_ > arrived || arrivals_ >= options_.launch.tasks_here; };
  co_await changed_.wait_until(is_settled, ready_at_ + kTimeoutForLateTasks - Clock::now());
  if (arrivals_ > arrived) co_return false;
  lifecycle_.stop();
  co_return true;
}

}  // namespace cistern::daemon
