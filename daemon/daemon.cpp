#include "daemon/daemon.hpp"

#include <fcntl.h>

#include <spdlog/spdlog.h>
#include <thread>

#include "daemon/control_server.hpp"
#include "daemon/mount_point.hpp"
#include "daemon/process.hpp"
#include "daemon/recovery.hpp"
#include "daemon/scratch.hpp"

namespace cistern {
namespace fs = std::filesystem;
namespace {

// A daemon that has just been killed may have yet to let go.
Result<> claim_soon(Rendezvous& rendezvous) {
  auto claimed = rendezvous.claim();
  for (const Instant deadline = Clock::now() + 2s; failed_with(claimed, EBUSY) && Clock::now() < deadline;
       claimed = rendezvous.claim())
    std::this_thread::sleep_for(10ms);
  return claimed;
}

Result<Premises> open_premises(MountOptions& options, const fs::path& mount_point, Rendezvous& rendezvous) {
  auto backing = Backing::open(options.backing);
  if (!backing) {
    return fail(backing.error().code,
                "can't open the backing directory {}: {}; name a directory that exists and that you can read",
                printable(options.backing), backing.error().text());
  }
  const fs::path backing_path = resolve_mount_point(options.backing);
  const auto claimed = claim_soon(rendezvous);
  if (claimed) clear_dead_mount(mount_point);
  TRY(check_mount_point(mount_point, backing_path));
  if (failed_with(claimed, EBUSY)) {
    return fail(EBUSY,
                "the mount point {0} is busy: another daemon is starting or draining there; wait for it with "
                "`cistern unmount {0}`",
                printable(mount_point.native()));
  }
  TRY(claimed);

  if (!options.job_dir.empty()) options.job_dir = resolve_mount_point(options.job_dir);
  if (options.cache.empty()) {
    LET(const fs::path scratch, find_local_scratch({backing_path, mount_point}));
    options.cache = scratch / mount_key(mount_point);
  }
  const fs::path cache_path = resolve_mount_point(options.cache);
  if (is_within(cache_path, backing_path) || is_within(cache_path, mount_point)) {
    return fail(
        EINVAL,
        "the cache {} is inside the backing directory or the mount point; name a local folder outside both",
        printable(options.cache));
  }
  if (is_within(options.job_dir, mount_point) || options.job_dir == backing_path) {
    return fail(
        EINVAL,
        "the job directory {} is the backing directory or inside the mount point; name a folder of its own",
        printable(options.job_dir));
  }
  LET(CacheDirectory cache, CacheDirectory::open(cache_path, options.cache_size));
  Premises premises{mount_point, backing_path, std::move(*backing), std::move(cache), {}, this_machine()};
  premises.job_directory = job_directory_path(options, premises);
  TRY(move_in(premises, options));
  return premises;
}

class Daemon {
 public:
  explicit Daemon(MountOptions options) : options_(std::move(options)), signals_(take_over_signals()) {
    if (!options_.foreground && ::fcntl(kReadyDescriptor, F_SETFD, FD_CLOEXEC) == 0)
      starter_.emplace(Descriptor(kReadyDescriptor));
  }

  int run() {
    const fs::path mount_point = resolve_mount_point(options_.mount_point);
    auto rendezvous = Rendezvous::of(mount_point);
    const auto served = rendezvous ? serve(mount_point, *rendezvous) : Failure(rendezvous.error());
    const Outcome outcome = served ? *served : Outcome{kFailed, served.error().text()};
    if (served) rendezvous->record(outcome);
    if (rendezvous) rendezvous->release();
    if (starter_) std::ignore = starter_->send(to_json(outcome));
    if (!starter_ && outcome.status != kDone) complain(outcome.message);
    return outcome.status;
  }

 private:
  // An error means that nothing was mounted.
  Result<Outcome> serve(const fs::path& mount_point, Rendezvous& rendezvous) {
    LET(const Premises premises, open_premises(options_, mount_point, rendezvous));
    settle_process(options_, premises.cache);
    frees_cache_ = !premises.heritage.bound;
    auto outcome = run_node(premises, rendezvous);
    if (frees_cache_) premises.cache.clear();
    if (outcome) spdlog::info("ended with status {}. {}", outcome->status, outcome->message);
    return outcome;
  }

  Result<Outcome> run_node(const Premises& premises, const Rendezvous& rendezvous) {
    LET(Descriptor listener, rendezvous.listen());
    BufferPool buffers(kTransferBuffers);
    Loop loop;
    const auto mount = Mount::create(loop, Lifetime::mount_rules(options_, premises.backing.traits()));
    LET(const auto node,
        Node::assemble(loop, buffers, *mount, options_, premises, Node::over_ucx(loop, buffers, options_)));
    Participation participation(*node, premises);
    Lifetime lifetime(*node, participation, *mount, options_, premises);
    ControlServer control(*node, premises, *mount, participation, lifetime, std::move(listener));
    stop_when_readable(loop, lifetime, signals_.get());
    if (starter_) give_up_with_starter(loop, lifetime);

    Result<Outcome> outcome;
    loop.spawn([&]() -> Task<> {
      if (const auto started = co_await lifetime.start(); !started) {
        outcome = Failure(started.error());
        co_return loop.stop();
      }
      rendezvous.record(
          {kDataRemains, fmt::format("the daemon died, and may have left undrained data; run the same "
                                     "`cistern mount` again, or `cistern recover --cache {}`",
                                     printable(premises.cache.path().parent_path().native()))});
      if (starter_) std::ignore = starter_->send(to_json(Outcome{}));
      starter_.reset();
      loop.spawn([&] { return control.run(); });
      outcome = co_await lifetime.run();
      loop.stop();
    });
    loop.run();
    if (node->cluster.epoch().number() > 0) frees_cache_ = participation.has_left();
    return outcome;
  }

  static void stop_when_readable(Loop& loop, Lifetime& lifetime, int fd) {
    loop.spawn([&loop, &lifetime, fd]() -> Task<> {
      co_await loop.readable(fd);
      lifetime.stop();
    });
  }

  // Ctrl-C on `cistern mount` must not leave a daemon that mounts later.
  void give_up_with_starter(Loop& loop, Lifetime& lifetime) {
    loop.spawn([this, &loop, &lifetime]() -> Task<> {
      if (starter_) co_await loop.readable(starter_->socket().get());
      if (starter_) lifetime.stop();
    });
  }

  MountOptions options_;
  Descriptor signals_;
  std::optional<Channel> starter_;
  bool frees_cache_ = false;
};

}  // namespace

int run_daemon(int argc, char** argv) {
  if (argc > 1 && argv[1] == kRecoverArgument) return run_recovery(argc - 1, argv + 1);
  MountOptions options;
  if (const auto status = parse_daemon_arguments(options, argc, argv)) return *status;
  return Daemon(std::move(options)).run();
}

}  // namespace cistern
