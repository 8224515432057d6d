#include "fs/disk/local_disk.hpp"

#include <fcntl.h>
#include <linux/magic.h>

#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <algorithm>
#include <filesystem>
#include <optional>

namespace cistern::fs {
namespace {

bool is_on_ext4(const UniqueFd& directory) {
  struct statfs status{};
  return ::fstatfs(directory.get(), &status) == 0 && status.f_type == EXT4_SUPER_MAGIC;
}

}  // namespace

LocalDisk::LocalDisk(UniqueFd directory, uint64_t capacity)
    : directory_(std::move(directory)),
      is_ext4_(is_on_ext4(directory_)),
      full_capacity_(capacity),
      capacity_(capacity) {}

// ext4 would else account for each block by itself. XFS would keep space beyond the file's end from then on.
void LocalDisk::prepare_write(const UniqueFd& file, uint64_t offset, uint64_t length) const {
  if (is_ext4_)
    ::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset), static_cast<off_t>(length));
}

bool LocalDisk::try_reserve(uint64_t bytes, EvictionClass use) {
  const uint64_t limit = limit_for(use);
  for (uint64_t used = used_; used + bytes <= limit;) {
    if (used_.compare_exchange_weak(used, used + bytes)) return true;
  }
  return bytes == 0;
}

bool LocalDisk::reserve(uint64_t bytes, EvictionClass use) {
  return evict_until([&] { return try_reserve(bytes, use); }, use);
}

void LocalDisk::make_room(const std::function<uint64_t()>& wanted) {
  evict_until([&] { return capacity() - std::min(capacity(), used()) >= wanted(); });
}

// One thread at a time, while the others wait and ask again. Else they would evict something dearer than what
// the first is evicting for all.
bool LocalDisk::evict_until(const std::function<bool()>& is_enough, EvictionClass use) {
  while (!is_enough()) {
    if (const uint32_t turn = eviction_turn_.fetch_or(1); turn % 2 == 1) {
      eviction_turn_.wait(turn);
      continue;
    }
    deleter_.run();
    const bool is_done = is_enough();
    const bool has_evicted = !is_done && evict_below(use);
    ++eviction_turn_;
    eviction_turn_.notify_all();
    if (!has_evicted) return is_done;
  }
  return true;
}

bool LocalDisk::evict_below(EvictionClass use) {
  const bool has_evicted = std::any_of(evictors_.begin(), evictors_.begin() + std::to_underlying(use),
                                       [](const Evictor& evict) { return evict && evict(); });
  return deleter_.run() || has_evicted;
}

std::optional<uint64_t> LocalDisk::free_on_disk() const {
  struct statvfs disk{};
  if (::fstatvfs(directory_.get(), &disk) != 0) return std::nullopt;
  return disk.f_bavail * disk.f_frsize;
}

void LocalDisk::leave_free(uint64_t bytes) {
  const auto free = free_on_disk();
  if (!free) return;
  const uint64_t within_reach = used_ + *free;
  allowance_ = within_reach - std::min(within_reach, bytes);
  evict_until([&] { return used_ <= allowance_; });
}

void LocalDisk::set_claim(uint64_t bytes) {
  claim_ = bytes;
  evict_until([&] { return used_ <= bytes; });
}

Result<> LocalDisk::sync_names(const std::string& folder) const {
  const UniqueFd other(
      folder == "." ? -1 : ::openat(directory_.get(), folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (::fsync(folder == "." ? directory_.get() : other.get()) != 0) return fail_errno("sync the cache");
  return {};
}

void LocalDisk::hold_in_reserve(uint64_t bytes) {
  const auto reserve = reserve_.lock();
  reserve->size = bytes;
  take(*reserve);
}

void LocalDisk::take(Reserve& reserve) {
  reserve.file = UniqueFd(
      reserve.size == 0 ? -1 : ::openat(directory_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
  if (reserve.file) ::fallocate(reserve.file.get(), 0, 0, static_cast<off_t>(reserve.size));
}

void LocalDisk::grow_back() {
  const auto reserve = reserve_.lock();
  const uint64_t free = free_on_disk().value_or(0);
  // The journal needs room to grow besides its reserve.
  const uint64_t set_apart = (reserve->file ? 1 : 2) * reserve->size + kBulkSize;
  if (free <= set_apart) return;
  if (!reserve->file) take(*reserve);
  capacity_ = std::clamp<uint64_t>(used_ + free - set_apart, capacity_, full_capacity_);
}

void LocalDisk::note_full_disk() {
  const auto reserve = reserve_.lock();
  const uint64_t used = used_;
  // What is charged includes the writes that have just failed.
  capacity_ = std::min(capacity_.load(), used - std::min(used, kBulkSize));
  if (reserve->file)
    spdlog::warn("the cache's disk is full; the cache is held to {} bytes until there is room",
                 capacity_.load());
  reserve->file = {};
}

std::map<std::string, uint64_t> LocalDisk::find_files() const {
  std::map<std::string, uint64_t> files;
  std::error_code error;
  for (const auto& file :
       std::filesystem::directory_iterator(fmt::format("/proc/self/fd/{}", directory_.get()), error)) {
    if (struct stat status{}; ::lstat(file.path().c_str(), &status) == 0)
      files[file.path().filename()] = status.st_blocks * 512;
  }
  return files;
}

}  // namespace cistern::fs
