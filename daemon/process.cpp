#include "daemon/process.hpp"

#include <fcntl.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <csignal>

namespace cistern {
namespace {

constexpr size_t kLogSize = 128 << 10U;

}  // namespace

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

}  // namespace cistern
