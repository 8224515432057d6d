#include "daemon/lifecycle/recovery_process.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "daemon/cache/cache_directory.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

// One whose node was excluded at the last moment is kept.
bool has_been_cleared(const filesystem::path& folder) {
  const auto cache = CacheDirectory::open(folder, kSmallestCache);
  return cache && !cache->cache_owner().value_or(CacheOwner());
}

}  // namespace

std::string run_recovery_of(const filesystem::path& folder, const std::string& listen) {
  std::vector<std::string> words{"cisternd", std::string(kRecoverArgument), "--unattended",
                                 "--cache=" + folder.native()};
  if (!listen.empty()) words.push_back("--listen=" + without_port(listen));
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const UniqueFd output(::memfd_create("cistern-recovery", MFD_CLOEXEC));
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO})
    ::posix_spawn_file_actions_adddup2(&actions, output.get(), standard);
  pid_t child = 0;
  const int error = ::posix_spawn(&child, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return "can't start a recovery: " + describe_errno(error);
  int ending = 0;
  while (::waitpid(child, &ending, 0) < 0 && errno == EINTR) continue;
  std::string said(size_t{64} << 10U, '\0');
  said.resize(output.read_at(said, 0).value_or(0));
  while (said.ends_with('\n')) said.pop_back();
  std::error_code ignored;
  if (ending == 0 && has_been_cleared(folder)) filesystem::remove_all(folder, ignored);
  return ending != 0 && said.empty() ? "the recovery of " + printable(folder.native()) + " has died" : said;
}

}  // namespace cistern::daemon
