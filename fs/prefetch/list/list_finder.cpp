#include "fs/prefetch/list/list_finder.hpp"

namespace cistern::fs {
namespace {

constexpr int kMaxLinks = 40;
// In a list with more, links among them go unnoticed until their files are looked up.
constexpr size_t kMaxFolders = 10'000;

}  // namespace

void Misses::add(const FileList& list, size_t index, const Error& error) {
  ++count;
  if (index >= first_index) return;
  first_index = index;
  first = fmt::format("{}{}: {}", list.line(index) == 0 ? "" : fmt::format("line {}: ", list.line(index)),
                      printable(list.path(index)), error.text());
}

Async<AncestorChain> ListFinder::follow(AncestorChain from, std::string path) {
  Path left = split_path(path);
  std::ranges::reverse(left);
  for (int links = 0; !left.empty();) {
    const std::string name = std::move(left.back());
    left.pop_back();
    if (!is_directory(from.links(0))) co_return fail(ENOTDIR);
    if (name == ".." && from.links_size() == 1) co_return fail(EXDEV, "it leads out of the mount");
    if (name == "..") from.mutable_links()->erase(from.links().begin());
    if (name == "." || name == "..") continue;
    CO_LET(const Entry entry, co_await mount_.names.find(from, name));
    if (!S_ISLNK(entry.mode())) {
      from = below(from, entry);
      continue;
    }
    if (++links > kMaxLinks) co_return fail(ELOOP);
    std::string target = entry.target();
    if (target.starts_with('/')) {
      if (!(target + '/').starts_with(mount_.point + '/')) co_return fail(EXDEV, "it leads out of the mount");
      target.erase(0, mount_.point.size());
      from.mutable_links()->DeleteSubrange(0, from.links_size() - 1);
    }
    const Path more = split_path(target);
    left.insert(left.end(), more.rbegin(), more.rend());
  }
  co_return from;
}

Async<AncestorChain> ListFinder::find_folder(uint32_t number) {
  if (const auto known = folders_.find(number); known != folders_.end()) co_return known->second;
  const Path top;
  CO_LET(AncestorChain root, co_await resolve_path(mount_.names, top, false));
  CO_LET(AncestorChain folder, co_await follow(std::move(root), list_->folders()[number]));
  if (folders_.size() > kMaxFolders) folders_.clear();
  co_return folders_[number] = std::move(folder);
}

Async<AncestorChain> ListFinder::find(size_t index) {
  CO_LET(AncestorChain folder, co_await find_folder(list_->folder(index)));
  co_return co_await follow(std::move(folder), std::string(list_->name(index)));
}

Async<AncestorChain> ListFinder::find_file(size_t index) {
  CO_LET(AncestorChain found, co_await find(index));
  if (is_directory(found.links(0))) co_return fail(EISDIR);
  if (!is_file(found.links(0))) co_return fail(EINVAL, "it is no regular file");
  co_return found;
}

Task<std::vector<PathHash>> ListFinder::path_hashes() {
  const auto& folders = list_->folders();
  std::vector<std::optional<PathHash>> of_folders(folders.size());
  const size_t to_look_up = folders.size() <= kMaxFolders ? folders.size() : 0;
  std::ignore = co_await for_each_concurrently(mount_.loop, to_look_up, 16, [&](size_t number) -> Async<> {
    if (const auto folder = co_await find_folder(number)) of_folders[number] = path_hash_of(*folder);
    co_return Result<>{};
  });
  co_return co_await mount_.threads.run([&] {
    std::vector<PathHash> all;
    all.reserve(list_->size());
    for (size_t index = 0; index < list_->size(); ++index) {
      std::optional<PathHash>& folder = of_folders[list_->folder(index)];
      if (!folder) {
        folder = kRootPathHash;
        for (const std::string& name : split_path(folders[list_->folder(index)]))
          if (name != ".") folder = path_hash_below(*folder, name);
      }
      all.push_back(path_hash_below(*folder, list_->name(index)));
    }
    return all;
  });
}

}  // namespace cistern::fs
