#include "daemon/lifetime.hpp"

#include <spdlog/spdlog.h>

#include "daemon/control/sizes.hpp"

namespace cistern {
namespace {

// A scheduler signals all of a job's processes, and frameworks save a checkpoint then.
constexpr Duration kGraceForOpenFiles = 5s;

}  // namespace

Lifetime::Lifetime(Node& node, const MountOptions& options, const Premises& premises)
    : node_(node), options_(options), premises_(premises), changed_(node.loop) {}

Async<> Lifetime::start() {
  CO_TRY(co_await node_.meeting.attend(options_.meet_timeout(), stopping_));
  node_.loop.spawn([this] { return node_.drain.run(); });
  auto mounted = co_await mount();
  if (!mounted) {
    co_await node_.mount->stop();
    std::ignore = co_await node_.succession.leave();
    co_await node_.transport->close();
  }
  co_return mounted;
}

Async<> Lifetime::mount() {
  std::error_code error;
  std::filesystem::create_directories(premises_.mount_point, error);
  if (error) {
    co_return fail(error.value(), "can't make the mount point {}: {}; choose a directory of your own",
                   printable(premises_.mount_point.native()), error.message());
  }
  const Vfs vfs{node_.settings, node_.inodes, node_.tree,  node_.attributes, node_.xattrs, node_.files,
                node_.reader,   node_.writer, node_.holes, node_.locks,      node_.locator};
  CO_TRY(node_.mount->start(vfs, premises_.mount_point, premises_.backing_path,
                            premises_.cache.format_file().get(), [this] {
                              mounted_ = false;
                              changed_.notify_all();
                            }));
  mounted_ = true;
  spdlog::info("mounted on {}; {}", printable(premises_.mount_point.native()), node_.mount->read_path());
  co_return Result<>{};
}

Task<Outcome> Lifetime::run() {
  while (mounted_ && !stopping_) co_await changed_.wait();
  if (mounted_) co_await unmount_eventually();
  mounted_ = false;
  co_await node_.mount->stop();
  // As for a killed writer, files that were still open count as closed.
  node_.files.release_all();

  Outcome outcome;
  for (bool in_conflict = true; in_conflict;) {
    in_conflict = false;
    outcome = co_await drain(false, [&](const DrainState& state) {
      in_conflict = state.conflict() && !stopping_;
      return true;
    });
    // The user may yet clear the conflict, and only this daemon can then finish.
    if (in_conflict) co_await changed_.wait(1s);
  }
  if (outcome.status == kDone && node_.buffer.undrained_bytes() > 0) {
    outcome = {kDataRemains,
               fmt::format("{} never reached the journal", format_size(node_.buffer.undrained_bytes()))};
  }
  if (outcome.status == kDone) {
    const auto left = co_await node_.succession.leave();
    if (!left)
      outcome = {kFailed,
                 "drained and unmounted, but can't hand over to the other nodes: " + left.error().text()};
  }
  if (outcome.status == kDataRemains)
    outcome.message += "; the data is kept in " + printable(premises_.cache.path().native());
  co_await node_.transport->close();
  co_return outcome;
}

void Lifetime::stop() {
  stopping_ = true;
  changed_.notify_all();
}

Task<> Lifetime::unmount_eventually() {
  for (const Instant deadline = Clock::now() + kGraceForOpenFiles; mounted_ && Clock::now() < deadline;) {
    std::ignore = co_await unmount();
    co_await changed_.wait_until([this] { return !mounted_; }, 100ms);
  }
  if (!mounted_) co_return;
  spdlog::warn("the mount is still in use, and is detached");
  std::ignore = co_await node_.disk_threads.run([this] { return node_.mount->unmount(true); });
}

Task<Outcome> Lifetime::unmount() {
  if (!mounted_) co_return Outcome{};
  const auto unmounted = co_await node_.disk_threads.run([this] { return node_.mount->unmount(false); });
  if (unmounted || !mounted_) {
    // A copy of the mount in another namespace must not keep the daemon for ever.
    co_await changed_.wait_until([this] { return !mounted_; }, 1s);
    mounted_ = false;
    changed_.notify_all();
    co_return Outcome{};
  }
  const std::string name = printable(premises_.mount_point.native());
  // EINVAL after `fusermount3 -uz`, which leaves open files working.
  if (unmounted.error().code != EBUSY && unmounted.error().code != EINVAL)
    co_return Outcome{kFailed, fmt::format("can't unmount {}: {}", name, unmounted.error().text())};
  co_return Outcome{
      kFailed,
      fmt::format(
          "{0} is busy; close its files and leave its directories (`fuser -m`  names who), then try again",
          name)};
}

Task<Outcome> Lifetime::drain(bool whole_job, Progress progress) {
  co_await node_.writer.settle();
  AwaitDrain request;
  request.set_urgency(AwaitDrain::NOW);
  if (!whole_job) request.set_origin(raw(node_.cluster.self()));
  const auto state = co_await await_drain(node_.cluster, request, std::move(progress));
  if (!state) {
    const bool nothing_here = !whole_job && node_.buffer.undrained_bytes() == 0;
    co_return Outcome{nothing_here ? kFailed : kDataRemains,
                      "can't drain without the sequencer: " + state.error().text()};
  }
  const bool stuck_here = state->conflict() && node_.cluster.is_sequencer() && mounted_ && !whole_job;
  if (state->done() && !stuck_here) co_return Outcome{};
  const std::string cause =
      state->error().empty() ? "the time is up; run `cistern drain` again" : state->error();
  co_return Outcome{kDataRemains,
                    fmt::format("{} in {} changes remain undrained: {}", format_size(state->pending_bytes()),
                                state->pending_records(), cause)};
}

}  // namespace cistern
