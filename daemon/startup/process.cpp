#include "daemon/startup/process.hpp"

#include "daemon/options/signals.hpp"

#include <fcntl.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <sched.h>
#include <spdlog/async.h>
#include <csignal>
#include "transport/rpc/interfaces.hpp"

#ifdef CISTERN_TCMALLOC
#include <gperftools/malloc_extension_c.h>
#endif

namespace cistern::daemon {
namespace {

constexpr size_t kLogSize = 128 << 10U;
constexpr size_t kQueuedLines = 1024;

}  // namespace

UniqueFd take_over_signals() {
  for (const int ignored : {SIGPIPE, SIGXFSZ}) std::signal(ignored, SIG_IGN);
  // Else it could not wait for its helpers.
  std::signal(SIGCHLD, SIG_DFL);
  const sigset_t heeded = job_signals();
  ::pthread_sigmask(SIG_BLOCK, &heeded, nullptr);
  return UniqueFd(::signalfd(-1, &heeded, SFD_CLOEXEC | SFD_NONBLOCK));
}

Result<> choose_cpus(const MountOptions& options) {
  if (options.cpus.empty() && !options.launch.is_task) return {};
  const std::set<unsigned>& wanted = options.cpus.empty() ? options.launch.step_cpus : options.cpus;
  // The kernel leaves out those that the job's control group lacks.
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (wanted.empty() || wanted.contains(cpu)) CPU_SET(cpu, &cpus);
  }
  if (::sched_setaffinity(0, sizeof cpus, &cpus) == 0 || options.cpus.empty()) return {};
  return fail(EINVAL,
              "--cpus: the job may use none of those here; see `grep Cpus_allowed_list /proc/self/status`");
}

Tuning choose_tuning(const MountOptions& options) {
  if (options.workers) return {*options.workers};
  cpu_set_t cpus;
  const int cores = ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
  return {Tuning::workers_for(cores, fastest_link_megabits())};
}

void return_free_memory() {
#ifdef CISTERN_TCMALLOC
  ::MallocExtension_ReleaseFreeMemory();
#endif
}

void bound_crash_log(const CacheDirectory& cache) {
  std::error_code error;
  if (std::filesystem::file_size(cache.crash_log(), error) > kLogSize && !error)
    std::filesystem::resize_file(cache.crash_log(), 0, error);
}

void settle_process(const MountOptions& options, const CacheDirectory& cache, bool resumes) {
  spdlog::drop("cisternd");
  // On its own thread, which a frozen disk may hold up.
  spdlog::init_thread_pool(kQueuedLines, 1);
  spdlog::set_default_logger(spdlog::rotating_logger_mt<spdlog::async_factory_nonblock>(
      "cisternd", cache.log().native(), kLogSize, 1));
  spdlog::flush_on(spdlog::level::info);
  if (!options.foreground || options.scope == MountScope::kJob) {
    const UniqueFd crashes(::open(cache.crash_log().c_str(),
                                  O_WRONLY | O_CREAT | (resumes ? 0 : O_TRUNC) | O_APPEND | O_CLOEXEC, 0600));
    ::dup2(crashes.get(), STDOUT_FILENO);
    ::dup2(crashes.get(), STDERR_FILENO);
  }
  // Each program's own umask is in the modes already.
  ::umask(0);
  std::ignore = ::chdir("/");
  raise_limits();
}

Result<> check_descriptor_limit() {
  constexpr rlim_t kMin = 64;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_max >= kMin) return {};
  return fail(EMFILE, "the daemon may open only {} files; raise `ulimit -Hn` to {} at the least",
              limit.rlim_max, kMin);
}

void raise_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(resource, &limit);
  }
}

}  // namespace cistern::daemon
