#include "fs/vfs/file/processes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <climits>
#include <filesystem>
#include <fstream>

#include "fs/bypass/protocol.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::fs {

Lineage lineage_of(pid_t thread) {
  Lineage lineage{thread};
  std::ifstream status(fmt::format("/proc/{}/status", thread));
  for (std::string key; status >> key && key != "Uid:"; status.ignore(INT_MAX, '\n')) {
    if (key == "Tgid:") status >> lineage.process;
    if (key == "PPid:") status >> lineage.parent;
  }
  return lineage;
}

bool are_of_different_processes(pid_t thread, pid_t other) {
  const auto exists = [](pid_t process, pid_t task) {
    return ::access(fmt::format("/proc/{}/task/{}", process, task).c_str(), F_OK) == 0;
  };
  return thread != other && !exists(thread, other) && exists(thread, thread) && exists(other, other);
}

bool is_ending_by_signal(pid_t thread) {
  // A thread lets go of these before its files, and asking for them is quicker. Most have the first.
  void* futexes = nullptr;
  if (size_t size = 0;
      thread > 0 && ::syscall(SYS_get_robust_list, thread, &futexes, &size) == 0 && futexes != nullptr)
    return false;
  if (char first = 0; ::readlink(fmt::format("/proc/{}/exe", thread).c_str(), &first, 1) > 0) return false;
  const UniqueFd file(::open(fmt::format("/proc/{0}/task/{0}/stat", thread).c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 1024> text{};
  const std::string_view fields(text.data(),
                                file.read_at(std::span(text).first(text.size() - 1), 0).value_or(0));
  // The last is its wait status, from the moment when it begins to exit.
  return fields.contains(' ') && WIFSIGNALED(std::strtol(&fields[fields.rfind(' ')], nullptr, 10));
}

OpenFiles::OpenFiles(pid_t process) {
  std::error_code error;
  std::filesystem::directory_iterator descriptor(fmt::format("/proc/{}/fd", process), error);
  for (; !error && descriptor != std::filesystem::directory_iterator(); descriptor.increment(error)) {
    struct statx status{};
    // It asks no server, this daemon included.
    if (::statx(AT_FDCWD, descriptor->path().c_str(), AT_STATX_DONT_SYNC, STATX_INO, &status) == 0 &&
        status.stx_dev_major == 0 && status.stx_blksize == bypass::kPreferredTransfer)
      files_.insert(FileId{status.stx_ino});
  }
  if (error != std::errc::permission_denied) return;
  // So is one that has ended, until its parent has waited for it.
  std::string state;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), state, '\0');
  is_hidden_ = !state.empty() && !state.substr(state.rfind(')')).starts_with(") Z");
}

}  // namespace cistern::fs
