#include "fs/drain/conflict/rescue_folder.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>

#include <ranges>

namespace cistern::fs {
namespace {

// Some stores take no more.
constexpr size_t kSafeNameLength = 140;

std::string shortened(const std::string& name) {
  return name.size() <= kSafeNameLength
             ? name
             : fmt::format("{}~{:016x}", name.substr(0, kSafeNameLength - 17), stable_hash({}, name));
}

Entry directory_with(mode_t mode) {
  Entry directory;
  directory.set_mode(S_IFDIR | mode);
  return directory;
}

}  // namespace

std::string describe_path(const Path& path) { return printable(fmt::format("{}", fmt::join(path, "/"))); }

void RescueFolder::forget() {
  path_.clear();
  directories_.clear();
}

Async<> RescueFolder::make(Path way) {
  if (!path_.empty()) co_return Result<>{};
  Path base;
  auto made = co_await make_in(base);
  while (!made && !is_transient(made.error()) && base.size() < way.size()) {
    base.push_back(way[base.size()]);
    made = co_await make_in(base);
  }
  if (made) co_return made;
  co_return fail(made.error(), "can't make a folder for rescue copies: {}", made.error().text());
}

// One that an earlier job of the same name has left stays as it is.
Async<> RescueFolder::make_in(Path base) {
  Path made{".cistern", "rescue"};
  CO_TRY(co_await tree_.at_path(base, [&](const BackingFile& backing) -> Result<> {
    LET(const Entry itself, backing.stat());
    LET(BackingFile above, backing.open(".", O_PATH | O_DIRECTORY));
    for (const std::string& name : made) {
      // Other users' jobs need these too.
      if (auto shared = above.make(name, directory_with(itself.mode() & 07777U));
          !failed_with(shared, EEXIST))
        TRY(shared);
      LET(above, above.open_existing(name, O_PATH | O_DIRECTORY));
    }
    for (int number = 1;; ++number) {
      const std::string name = shortened(number == 1 ? job_name_ : fmt::format("{}.{}", job_name_, number));
      auto own = above.make(name, directory_with(S_IRWXU | (itself.mode() & S_ISGID)));
      if (own) made.push_back(name);
      if (!failed_with(own, EEXIST)) return own;
    }
  }));
  base_depth_ = base.size();
  path_ = std::move(base);
  path_.insert(path_.end(), made.begin(), made.end());
  co_return Result<>{};
}

Path RescueFolder::path_for(const Path& in_mount) const {
  Path path = path_;
  for (const std::string& name : in_mount) path.push_back(shortened(name));
  return path;
}

Async<Entry> RescueFolder::make_directories(Path path) {
  Entry deepest;
  const Path root;
  CO_TRY(co_await tree_.at_path(root, [&](const BackingFile& backing) -> Result<> {
    LET(BackingFile above, backing.open(".", O_PATH | O_DIRECTORY));
    for (const std::string& name : path) {
      auto inner = above.open_existing(name, O_PATH | O_DIRECTORY);
      if (failed_with(inner, ENOENT)) {
        if (auto made = above.make(name, directory_with(S_IRWXU)); !failed_with(made, EEXIST)) TRY(made);
        inner = above.open_existing(name, O_PATH | O_DIRECTORY);
      }
      LET(above, std::move(inner));
    }
    LET(deepest, above.stat());
    return {};
  }));
  for (; path.size() > base_depth_; path.pop_back()) directories_.insert(path);
  co_return deepest;
}

Task<> RescueFolder::prune() {
  for (Path path = path_; path.size() > base_depth_; path.pop_back()) directories_.insert(path);
  for (const Path& path : directories_ | std::views::reverse) {
    const Path above(path.begin(), path.end() - 1);
    std::ignore = co_await tree_.at_path(
        above, [&](const BackingFile& opened) { return opened.remove(path.back(), true); });
  }
  tree_.note_disturbance(kRoot);
}

}  // namespace cistern::fs
