#include "fs/vfs/file/processes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <climits>
#include <filesystem>
#include <fstream>

#include "fs/bypass/protocol.hpp"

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
