#include <fcntl.h>
#include <sys/socket.h>

#include "tools/cistern/client.hpp"
#include "tools/cistern/commands.hpp"
#include "tools/cistern/launch.hpp"

namespace cistern {
namespace {

// Whoever reads this command's output must not wait for the daemon to close it.
void detach(int ready) {
  ::setsid();
  const int kept = ::fcntl(ready, F_DUPFD, kReadyDescriptor + 1);
  const int nothing = ::open("/dev/null", O_RDWR);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(nothing, standard);
  ::dup2(kept, kReadyDescriptor);
  std::error_code error;
  for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    const int fd = std::stoi(open.path().filename());
    if (fd > kReadyDescriptor) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
}

Outcome start_daemon(std::span<char*> arguments) {
  std::array<int, 2> ends{};
  const pid_t child = ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? ::fork() : -1;
  if (child < 0) return {kFailed, fail_errno("can't start the daemon").error().text()};
  if (child == 0) {
    detach(ends[1]);
    std::ignore = Channel(Descriptor(kReadyDescriptor)).send(to_json(become_daemon(arguments.subspan(2))));
    ::_exit(kFailed);
  }
  ::close(ends[1]);
  const auto line = Channel(Descriptor(ends[0])).receive();
  return to_outcome(line.value_or(Json()))
      .value_or(Outcome{kFailed, "the daemon died while starting; run with --foreground to see why"});
}

}  // namespace

Command add_mount(CLI::App& app, std::span<char*> arguments) {
  const auto options = std::make_shared<MountOptions>();
  CLI::App* const parser = app.add_subcommand(
      "mount", "Start this node's daemon; return when all nodes have met and the mount is usable");
  declare_mount_options(*parser, *options);
  return {
      parser, [=] {
        return conclude(options->foreground ? become_daemon(arguments.subspan(2)) : start_daemon(arguments));
      }};
}

}  // namespace cistern
