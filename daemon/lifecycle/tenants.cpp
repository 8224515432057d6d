#include "daemon/lifecycle/tenants.hpp"

#include "daemon/host/rendezvous.hpp"

namespace cistern {
namespace {

// Not all tasks of a step need use Cistern.
constexpr Duration kPatienceForLateTasks = 5s;
constexpr Duration kPatienceForFirstTask = 30s;

}  // namespace

Tenants::Tenants(Loop& loop, Endgame& endgame, Lifetime& lifetime, const MountOptions& options)
    : endgame_(endgame), lifetime_(lifetime), options_(options), changed_(loop) {}

Task<> Tenants::run() {
  ready_at_ = Clock::now();
  if (options_.scope != MountScope::kTasks) co_return;
  if (!co_await changed_.wait_until([this] { return arrivals_ > 0; }, kPatienceForFirstTask))
    lifetime_.stop();
}

Result<> Tenants::admit(const Json& request, const std::filesystem::path& backing) {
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
  if (!lifetime_.is_serving()) return fail(ESHUTDOWN);
  ++tasks_;
  ++arrivals_;
  changed_.notify_all();
  return {};
}

bool Tenants::is_last_task() const {
  return options_.scope == MountScope::kTasks && tasks_ == 1 && arrivals_ >= options_.launch.tasks_here;
}

Task<> Tenants::warn_of_departure(bool has_failed) {
  // A mount that stays has further steps to serve.
  return endgame_.declare(has_failed || options_.scope == MountScope::kTasks ? 60s : 4s);
}

Task<bool> Tenants::dismiss() {
  const uint64_t arrived = arrivals_;
  if (--tasks_ > 0 || options_.scope != MountScope::kTasks) co_return false;
  const auto is_settled = [&] { return arrivals_ > arrived || arrivals_ >= options_.launch.tasks_here; };
  co_await changed_.wait_until(is_settled, ready_at_ + kPatienceForLateTasks - Clock::now());
  if (arrivals_ > arrived) co_return false;
  lifetime_.stop();
  co_return true;
}

}  // namespace cistern
