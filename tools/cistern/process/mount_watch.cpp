#include "tools/cistern/process/mount_watch.hpp"

#include <fmt/format.h>
#include <mntent.h>
#include <poll.h>

#include <array>
#include <climits>
#include <csignal>
#include <fstream>
#include <set>

#include "daemon/text/words.hpp"

namespace cistern::cli {

MountWatch::MountWatch(pid_t process, std::filesystem::path mount_point)
    : mount_point_(std::move(mount_point)),
      table_(::setmntent(fmt::format("/proc/{}/mounts", process).c_str(), "re"), ::endmntent) {
  mounts_ = count_mounts();
}

// Before Linux 5.8, a table that changes while it is being read may lack other lines too.
size_t MountWatch::count_mounts() {
  for (pollfd changed{descriptor(), POLLPRI, 0};;) {
    const size_t count = read_table();
    if (count >= std::max<size_t>(mounts_, 1) || ::poll(&changed, 1, 0) <= 0) return count;
  }
}

size_t MountWatch::read_table() {
  // Without the flush, the stream would give the old table again.
  if (!table_ || std::fflush(table_.get()) != 0 || std::fseek(table_.get(), 0, SEEK_SET) != 0) return 0;
  std::array<char, size_t{4} * PATH_MAX> text{};
  size_t count = 0;
  for (mntent mounted{}; ::getmntent_r(table_.get(), &mounted, text.data(), text.size()) != nullptr;) {
    if (mount_point_ == mounted.mnt_dir && std::string_view(mounted.mnt_type) == "fuse.cistern") ++count;
  }
  return count;
}

// Each is stopped first, so that it neither starts another nor leaves its children to someone else.
void kill_family(pid_t process) {
  std::set<pid_t> family{process};
  ::kill(process, SIGSTOP);
  for (size_t known = 0; std::exchange(known, family.size()) < family.size();) {
    std::error_code error;
    for (const auto& other : std::filesystem::directory_iterator("/proc", error)) {
      const auto id = to_number(other.path().filename().native());
      if (!id) continue;
      std::ifstream status(other.path() / "status");
      for (std::string line; std::getline(status, line) && !line.starts_with("Pid:");) continue;
      std::string key;
      pid_t parent = 0;
      if (status >> key >> parent && family.contains(parent) && family.insert(static_cast<pid_t>(*id)).second)
        ::kill(static_cast<pid_t>(*id), SIGSTOP);
    }
  }
  for (const pid_t member : family) ::kill(member, SIGKILL);
}

}  // namespace cistern::cli
