#include "daemon/daemon.hpp"

#include <fcntl.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>

#include "daemon/control_server.hpp"
#include "daemon/mount_point.hpp"
#include "daemon/scratch.hpp"

namespace cistern {
namespace fs = std::filesystem;
namespace {

constexpr size_t kTransferBuffers = 24;
constexpr size_t kLogSize = 128 << 10U;

// Before any thread starts, so that all of them inherit the mask.
Descriptor take_over_signals() {
  // Schedulers warn with the user signals, and a terminal may close.
  for (const int ignored : {SIGPIPE, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ}) std::signal(ignored, SIG_IGN);
  sigset_t stopping;
  ::sigemptyset(&stopping);
  ::sigaddset(&stopping, SIGTERM);
  ::sigaddset(&stopping, SIGINT);
  ::pthread_sigmask(SIG_BLOCK, &stopping, nullptr);
  return Descriptor(::signalfd(-1, &stopping, SFD_CLOEXEC));
}

Result<Premises> open_premises(MountOptions& options, const fs::path& mount_point, Rendezvous& rendezvous) {
  auto backing = Backing::open(options.backing);
  if (!backing) {
    return fail(backing.error().code,
                "can't open the backing directory {}: {}; name a directory that exists and that you can read",
                printable(options.backing), backing.error().text());
  }
  const fs::path backing_path = resolve_mount_point(options.backing);
  TRY(check_mount_point(mount_point, backing_path));
  const auto claimed = rendezvous.claim();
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
  return Premises{mount_point, backing_path, std::move(*backing), std::move(cache)};
}

void settle_process(const MountOptions& options, const CacheDirectory& cache) {
  spdlog::set_default_logger(spdlog::rotating_logger_mt("cisternd", cache.log().native(), kLogSize, 1));
  spdlog::flush_on(spdlog::level::info);
  if (!options.foreground) {
    const Descriptor crashes(
        ::open(cache.crash_log().c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    ::dup2(crashes.get(), STDOUT_FILENO);
    ::dup2(crashes.get(), STDERR_FILENO);
  }
  // Each program's own umask is in the modes already.
  ::umask(0);
  std::ignore = ::chdir("/");
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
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
    auto outcome = run_node(premises, rendezvous);
    if (!outcome || outcome->status != kDataRemains) premises.cache.clear();
    if (outcome) spdlog::info("ended with status {}. {}", outcome->status, outcome->message);
    return outcome;
  }

  Result<Outcome> run_node(const Premises& premises, const Rendezvous& rendezvous) {
    LET(Descriptor listener, rendezvous.listen());
    BufferPool buffers(kTransferBuffers);
    Loop loop;
    LET(const auto node, Node::assemble(loop, buffers, options_, premises));
    Lifetime lifetime(*node, options_, premises);
    ControlServer control(*node, premises, lifetime, std::move(listener));
    stop_when_readable(loop, lifetime, signals_.get());
    if (starter_) give_up_with_starter(loop, lifetime);

    Result<Outcome> outcome;
    loop.spawn([&]() -> Task<> {
      if (const auto started = co_await lifetime.start(); !started) {
        outcome = Failure(started.error());
        co_return loop.stop();
      }
      rendezvous.record(
          {kDataRemains,
           fmt::format("the daemon died, and what it had not drained is in {}; run `fusermount3 -u {}`",
                       printable(premises.cache.path().native()), printable(premises.mount_point.native()))});
      if (starter_) std::ignore = starter_->send(to_json(Outcome{}));
      starter_.reset();
      loop.spawn([&] { return control.run(); });
      outcome = co_await lifetime.run();
      loop.stop();
    });
    loop.run();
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
};

}  // namespace

int run_daemon(int argc, char** argv) {
  MountOptions options;
  if (const auto status = parse_daemon_arguments(options, argc, argv)) return *status;
  return Daemon(std::move(options)).run();
}

}  // namespace cistern
