#include "tools/cistern/client/daemon_process.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <filesystem>

#include "daemon/status/progress.hpp"

namespace cistern::cli {

std::string own_program() {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self/exe", error);
}

std::vector<char*> to_arguments(Words& words) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  return arguments;
}

Outcome become_daemon(Words arguments) {
  // UCX knows only its own prefix.
  for (const std::string& setting :
       Words(environ, std::ranges::find(environ, std::unreachable_sentinel, nullptr))) {
    const std::string name = setting.substr(0, setting.find('='));
    if (name.starts_with("CISTERN_UCX_") && name != setting)
      ::setenv(&name[name.find('U')], &setting[name.size() + 1], 1);
  }
  // UCX reads these while it loads. Else it takes signals, and spends 0.4 s patching the memory calls.
  ::setenv("UCX_MEM_EVENTS", "n", 0);
  ::setenv("UCX_DEBUG_SIGNO", "0", 0);
  ::setenv("UCX_ERROR_SIGNALS", "", 0);
  // Else it starts the GPUs' drivers, and holds their devices open.
  ::setenv("UCX_MODULES", "^cuda,gda,rocm,ze,gaudi", 0);
  const std::string program = std::filesystem::path(own_program()).replace_filename("cisternd");
  arguments.insert(arguments.begin(), program);
  ::execv(program.c_str(), to_arguments(arguments).data());
  return {kFailed, fmt::format("can't run {}: {}; keep cisternd beside cistern", printable(program),
                               describe_errno(errno))};
}

void detach(int kept, std::initializer_list<int> as) {
  ::setsid();
  const int copy = ::fcntl(kept, F_DUPFD, kReadyDescriptor + 1);
  const int nothing = ::open("/dev/null", O_RDWR);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(nothing, standard);
  std::error_code error;
  for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    const int fd = std::stoi(open.path().filename());
    if (fd > STDERR_FILENO) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
  for (const int number : as) ::dup2(copy, number);
}

Outcome start_daemon(Words arguments) {
  std::array<int, 2> ends{};
  const pid_t child = ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? ::fork() : -1;
  if (child < 0) return {kFailed, fail_errno("can't start the daemon").error().text()};
  if (child == 0) {
    detach(ends[1], {kReadyDescriptor});
    std::ignore = Channel(UniqueFd(kReadyDescriptor)).send(to_json(become_daemon(std::move(arguments))));
    ::_exit(kFailed);
  }
  ::close(ends[1]);
  Channel daemon{UniqueFd(ends[0])};
  ProgressBar bar;
  while (const auto line = daemon.receive()) {
    if (const auto outcome = to_outcome(*line)) return *outcome;
    bar.show(*line);
  }
  return {kFailed, "the daemon died while starting; run `cistern mount --foreground` to see why"};
}

int to_exit_status(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

int await_child(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return kFailed;
  }
  return to_exit_status(status);
}

}  // namespace cistern::cli
