#include "fs/vfs/names/link_watch.hpp"

#include <unistd.h>
#include <ranges>

#include "transport/base/path.hpp"

namespace cistern::fs {

LinkWatch::LinkWatch(Cluster& cluster, InodeTable& inodes, BlockingPool& pool,
                     std::filesystem::path mount_point, std::vector<std::string> covered)
    : cluster_(cluster),
      inodes_(inodes),
      pool_(pool),
      mount_point_(std::move(mount_point)),
      harmless_(std::move(covered)) {
  // Every Python environment has links to the system's own files.
  harmless_.insert(harmless_.end(), {mount_point_, "/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc",
                                     "/sbin", "/sys", "/usr"});
}

void LinkWatch::note_read(const Inode& link, const std::string& target) {
  if (has_told_ || (!target.starts_with('/') && !target.contains(".."))) return;
  std::filesystem::path path = mount_point_;
  const AncestorChain chain = inodes_.chain(link);
  for (const Entry& step : std::views::reverse(chain.links())) {
    if (id_of(step) != kRoot) path /= step.name();
  }
  if (!is_harmless((path.parent_path() / target).lexically_normal()))
    cluster_.loop().spawn([this, path, target] { return follow(path, target); });
}

bool LinkWatch::is_harmless(const std::filesystem::path& end) const {
  return std::ranges::any_of(harmless_, [&](const std::string& folder) { return is_within(end, folder); });
}

Task<> LinkWatch::follow(std::filesystem::path link, std::string target) {
  constexpr size_t kMaxFollowed = 256;
  if (!followed_.insert(target).second) co_return;
  if (followed_.size() == kMaxFollowed) has_told_ = true;
  const bool leaves = co_await pool_.run([&] {
    std::error_code error;
    // Another link may lead back.
    const auto end = std::filesystem::canonical((link.parent_path() / target).lexically_normal(), error);
    const bool is_program = !error && is_regular_file(end, error) && ::access(end.c_str(), X_OK) == 0;
    return !error && !is_program && !is_harmless(end);
  });
  if (!leaves || has_told_.exchange(true)) co_return;
  cluster_.alerts().raise(
      Alerts::Kind::kLink,
      fmt::format("{} is a link to {}, outside the backing directory, so Cistern does nothing for what is "
                  "behind it; if that is on a shared file system, cover it too, with a further --in-place",
                  printable(link.native()), printable(target)));
}

}  // namespace cistern::fs
