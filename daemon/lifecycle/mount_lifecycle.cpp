#include "daemon/lifecycle/mount_lifecycle.hpp"

#include <spdlog/spdlog.h>

#include "daemon/text/sizes.hpp"

namespace cistern::daemon {
namespace {

// A scheduler signals all of a job's processes, and frameworks save a checkpoint then.
constexpr Duration kGraceForOpenFiles = 5s;

}  // namespace

MountRules MountLifecycle::mount_rules(const MountOptions& options, const Traits& store) {
  return {.read_only = options.read_only || store.read_only,
          .allow_other = options.allow_other,
          .passthrough = !options.no_passthrough && options.may_use("passthrough"),
          .direct_mmap = options.may_use("direct-mmap"),
          .no_flush = options.may_use("no-flush"),
          .symlink_cache = options.may_use("symlink-cache"),
          .large_requests = options.may_use("large-requests"),
          // Every kernel has it, so `all` leaves it on.
          .no_open = std::ranges::count(options.without, "no-open") == 0};
}

MountLifecycle::MountLifecycle(Node& node, JobSession& session, ReportCollector& reports, Mount& mount,
                               const MountOptions& options, const NodeEnvironment& environment,
                               const SupervisorLink& supervisor)
    : node_(node),
      session_(session),
      reports_(reports),
      mount_(mount),
      options_(options),
      environment_(environment),
      supervisor_(supervisor),
      earlier_attempts_(node, environment, options),
      gains_(node),
      changed_(node.loop) {}

Async<> MountLifecycle::start() {
  CO_TRY(co_await session_.join(options_.meet_timeout(), stopping_));
  remarks_ = co_await earlier_attempts_.recover(stopping_);
  auto mounted = co_await mount();
  if (!mounted) {
    co_await mount_.stop();
    if (!environment_.recovery_info.bound) co_await session_.leave();
    co_await node_.peers.transport->close();
  }
  co_return mounted;
}

Async<> MountLifecycle::mount() {
  co_await node_.vfs.resumer.begin();
  const Epoch& epoch = node_.cluster.epoch();
  const bool is_job_read_only =
      std::cmp_equal(std::ranges::count_if(epoch.members(), &Member::read_only), options_.nodes);
  CO_TRY(mount_.start(node_.vfs.calls, environment_.cache.format_file().get(), is_job_read_only, [this] {
    mounted_ = false;
    changed_.notify_all();
  }));
  mounted_ = true;
  node_.loop.spawn([this] { return node_.vfs.resumer.finish(); });
  supervisor_.hand_over(Held::kBypassMemory, node_.vfs.whole_files.shared_memory().get());
  if (mount_.can_be_resumed()) supervisor_.hand_over(Held::kDevice, mount_.device());
  spdlog::info("mounted on {}; passthrough is {}: {}", printable(environment_.mount_point.native()),
               mount_.has_passthrough() ? "on" : "off", mount_.read_path());
  co_return Result<>{};
}

Task<Outcome> MountLifecycle::run() {
  while (mounted_ && !stopping_) co_await changed_.wait();
  if (mounted_) co_await unmount_eventually();
  mounted_ = false;
  supervisor_.let_go();
  co_await mount_.stop();
  // As for a killed writer, files that were still open count as closed.
  node_.vfs.files.release_all();
  if (stopping_) session_.suggest_recovery();

  Outcome outcome;
  for (bool in_conflict = true; in_conflict;) {
    in_conflict = false;
    outcome = co_await session_.drain(JobSession::Scope::kOwn, [&](const DrainStatus& state) {
      in_conflict = state.conflict() && !stopping_;
      return true;
    });
    // The user may yet clear the conflict.
    if (in_conflict) co_await changed_.wait(1s);
    if (stopping_) session_.suggest_recovery();
  }
  co_await reports_.leave_record();
  // Then no node may be left to end the job.
  if (outcome.status != kDone && node_.cluster.is_sequencer()) co_await reports_.write_file();
  if (const uint64_t unjournaled = node_.writes.buffer.unjournaled_bytes(); outcome.status == kDone) {
    std::string gains;
    if (options_.scope == MountScope::kTasks && !options_.quiet)
      gains = co_await gains_.conclude(
          options_.other_places.empty() ? "" : printable(environment_.backing_path.native()) + ": ");
    const std::function<Task<>()> write_report = [this] { return reports_.write_file(); };
    outcome = co_await session_.leave(write_report);
    if (outcome.status == kDone) outcome.message = reports_.failure() + (gains.empty() ? "" : "\n" + gains);
    if (outcome.status == kDone && unjournaled > 0) {
      co_await node_.peers.transport->close();
      co_return Outcome{kDataRemains,
                        fmt::format("{} never reached the journal, and are lost; their `close` failed",
                                    format_size(unjournaled))};
    }
  }
  if (failed_with(node_.peers.membership.can_rejoin(), ESHUTDOWN)) {
    outcome.message += ", and has drained or given up all that was closed here; what was still open is lost";
  } else if (outcome.status == kDataRemains) {
    outcome.message += fmt::format("; the data is kept for `cistern recover --cache {}`",
                                   printable(environment_.cache.path().parent_path().native()));
  }
  co_await node_.peers.transport->close();
  co_return outcome;
}

void MountLifecycle::stop() {
  stopping_ = true;
  changed_.notify_all();
}

Task<> MountLifecycle::unmount_eventually() {
  for (const Instant deadline = Clock::now() + kGraceForOpenFiles; mounted_ && Clock::now() < deadline;) {
    std::ignore = co_await unmount();
    co_await changed_.wait_until([this] { return !mounted_; }, 100ms);
  }
  if (!mounted_) co_return;
  spdlog::warn("the mount is still in use, and is detached");
  std::ignore = co_await node_.pools.disk->run([this] { return mount_.unmount(true); });
}

Task<Outcome> MountLifecycle::unmount() {
  if (!mounted_) co_return Outcome{};
  const auto unmounted = co_await node_.pools.disk->run([this] { return mount_.unmount(false); });
  if (unmounted || !mounted_) {
    // A copy of the mount in another namespace must not keep the daemon for ever.
    co_await changed_.wait_until([this] { return !mounted_; }, 1s);
    mounted_ = false;
    changed_.notify_all();
    co_return Outcome{};
  }
  const std::string name = printable(environment_.mount_point.native());
  // EINVAL after `fusermount3 -uz`, which leaves open files working.
  if (unmounted.error().code != EBUSY && unmounted.error().code != EINVAL)
    co_return Outcome{kFailed, fmt::format("can't unmount {}: {}", name, unmounted.error().text())};
  co_return Outcome{
      kFailed,
      fmt::format(
          "{0} is busy; close its files and leave its directories (`fuser -m` names who), then try again",
          name)};
}

}  // namespace cistern::daemon
