#include "test/slow_store/imitation.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

namespace slow_store {
namespace {

std::string project_of(const std::string& path) {
  return path.starts_with("project") && path.contains('/') ? path.substr(0, path.find('/')) : "";
}

std::string name_of(const char* path) { return std::filesystem::path(path).filename(); }

ino_t inode_of(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

std::string directory_of(const char* path) { return (std::filesystem::path(".") / path).parent_path(); }

bool Imitation::choose(std::string_view kind) {
  kind_ = kind;
  return kind == "plain" || kind == "lustre" || kind == "beegfs" || kind == "nfs";
}

void Imitation::round(timespec& time) const {
  if ((kind_ == "lustre" || kind_ == "beegfs") && time.tv_nsec < 1'000'000'000) time.tv_nsec = 0;
}

Imitation::View Imitation::view_of(pid_t thread, const std::string& directory) {
  std::ifstream status(fmt::format("/proc/{}/status", thread));
  std::string word;
  while (status >> word && word != "Tgid:") continue;
  status >> thread;
  return {thread, inode_of(directory)};
}

int Imitation::stat(pid_t caller, const char* path, struct stat& status) {
  const int error = ::lstat(path, &status) == 0 ? 0 : -errno;
  if (!caches_by_process() || (error != 0 && error != -ENOENT) || name_of(path) == ".") return error;
  const View view = view_of(caller, directory_of(path));
  const std::scoped_lock lock(mutex_);
  const ino_t remembered =
      remembered_[view].try_emplace(name_of(path), error == 0 ? status.st_ino : 0).first->second;
  return remembered == 0 ? -ENOENT : error;
}

int Imitation::before_open(pid_t caller, const char* path) {
  if (!caches_by_process()) return 0;
  const View view = view_of(caller, directory_of(path));
  const std::scoped_lock lock(mutex_);
  const auto remembered = remembered_[view].extract(name_of(path));
  return remembered && remembered.mapped() != inode_of(path) ? -ESTALE : 0;
}

void Imitation::refresh(pid_t caller, const std::string& directory) {
  if (!caches_by_process()) return;
  const View view = view_of(caller, directory);
  const std::scoped_lock lock(mutex_);
  remembered_.erase(view);
}

void Imitation::count_open(int descriptor, int change) {
  struct stat status{};
  if (kind_ != "beegfs" || ::fstat(descriptor, &status) != 0) return;
  const std::scoped_lock lock(mutex_);
  open_[status.st_ino] += change;
  if (open_[status.st_ino] == 0) open_.erase(status.st_ino);
}

int Imitation::before_link(const char* from, const char* to) const {
  if (kind_ == "lustre" && project_of(from) != project_of(to)) return -EXDEV;
  return kind_ == "beegfs" && directory_of(from) != directory_of(to) ? -EPERM : 0;
}

int Imitation::before_rename(const char* from, const char* to) {
  if (kind_ == "lustre" && project_of(from) != project_of(to)) return -EXDEV;
  const std::scoped_lock lock(mutex_);
  return !open_.empty() && open_.contains(inode_of(from)) ? -EBUSY : 0;
}

int Imitation::after_success(int lost_reply_error) {
  const std::scoped_lock lock(mutex_);
  return kind_ == "nfs" && ++successes_ % 3 == 0 ? -lost_reply_error : 0;
}

}  // namespace slow_store
