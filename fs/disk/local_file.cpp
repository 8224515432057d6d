#include "fs/disk/local_file.hpp"

#include <fcntl.h>
#include <sys/file.h>

namespace cistern::fs {

void LocalFile::take_over(uint64_t bytes) {
  state_.lock()->made = true;
  local_disk_.used_ += bytes;
  charge(bytes);
}

LocalFile::~LocalFile() {
  if (!state_.lock()->made || local_disk_.keeps_files_) {
    local_disk_.release(charged_);
    return;
  }
  local_disk_.deleter().add(name_, [&disk = local_disk_, name = name_, charged = charged_.load()] {
    ::unlinkat(disk.directory().get(), name.c_str(), 0);
    disk.release(charged);
  });
}

Result<std::shared_ptr<const UniqueFd>> LocalFile::open() {
  if (auto shared = if_open()) return shared;
  const std::scoped_lock turn(opening_);
  if (auto shared = if_open()) return shared;
  const bool is_made = state_.lock()->made;
  if (!is_made) local_disk_.deleter().await(name_);
  // A file that someone has deleted must not come back as zeros.
  const int flags = O_RDWR | O_CLOEXEC | (is_made ? 0 : O_CREAT | O_EXCL);
  UniqueFd opened(::openat(local_disk_.directory_.get(), name_.c_str(), flags, 0600));
  if (!opened)
    return fail(errno == ENOENT ? EIO : errno, "open {} in the cache: {}", name_, describe_errno(errno));
  auto shared = std::make_shared<const UniqueFd>(std::move(opened));
  *state_.lock() = {shared, true};
  return shared;
}

bool LocalFile::write_directly(std::string_view bytes, uint64_t offset) const {
  const auto aligned = [](uint64_t number) { return in_whole_blocks(number) == number; };
  if (!aligned(reinterpret_cast<uintptr_t>(bytes.data())) || !aligned(bytes.size()) || !aligned(offset))
    return false;
  const UniqueFd direct(
      ::openat(local_disk_.directory_.get(), name_.c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC));
  return direct && direct.write_at(bytes, offset);
}

Result<> LocalFile::link_to(const LocalFile& other) {
  const int directory = local_disk_.directory_.get();
  if (::linkat(directory, other.name_.c_str(), directory, name_.c_str(), 0) != 0)
    return fail_errno("link in the cache");
  state_.lock()->made = true;
  return {};
}

Result<> LocalFile::point_to(const std::filesystem::path& target) {
  const std::scoped_lock turn(opening_);
  if (state_.lock()->made) return {};
  local_disk_.deleter().await(name_);
  if (::symlinkat(target.c_str(), local_disk_.directory_.get(), name_.c_str()) != 0)
    return fail_errno("link in the cache");
  state_.lock()->made = true;
  return {};
}

Result<> LocalFile::clear(uint64_t offset, uint64_t length) {
  LET(const auto file, open());
  // A program may still be reading what an earlier daemon has handed to it.
  if (::flock(file->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return fail(EBUSY);
  Result<> cleared;
  if (::fallocate(file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                  static_cast<off_t>(length)) != 0)
    cleared = fail_errno("free space in the cache");
  ::flock(file->get(), LOCK_UN);
  return cleared;
}

Result<> LocalFile::punch(uint64_t offset, uint64_t length) {
  // Opening one that could not be made would wait for the Deleter, which is the caller.
  const bool is_made = state_.lock()->made;
  if (is_made) TRY(clear(offset, length));
  charged_ -= length;
  local_disk_.release(length);
  return {};
}

}  // namespace cistern::fs
