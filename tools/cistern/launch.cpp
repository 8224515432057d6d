#include "tools/cistern/launch.hpp"

#include <unistd.h>

namespace cistern {

Outcome become_daemon(std::span<char*> arguments) {
  // UCX reads these while it loads. Else it takes signals, and spends 0.4 s patching the memory calls.
  ::setenv("UCX_MEM_EVENTS", "n", 0);
  ::setenv("UCX_DEBUG_SIGNO", "0", 0);
  ::setenv("UCX_ERROR_SIGNALS", "", 0);
  std::error_code error;
  std::string program = std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / "cisternd";
  std::vector<char*> words{program.data()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.push_back(nullptr);
  ::execv(program.c_str(), words.data());
  return {kFailed, fmt::format("can't run {}: {}; keep cisternd beside cistern", printable(program),
                               describe_errno(errno))};
}

}  // namespace cistern
