#include "fs/disk/local_disk.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <algorithm>
#include <filesystem>
#include <optional>

namespace cistern::fs {
namespace {

// Saves a copy. The pages are brought in here, where a disk error is a result and not a SIGBUS; that needs
// Linux 5.14.
std::optional<Bytes> map_slice(const Slice& slice) {
  constexpr int kPopulateRead = 22;
  const size_t lead = slice.file_offset % ::sysconf(_SC_PAGESIZE);
  const size_t length = lead + slice.size;
  void* const start = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, slice.file->get(),
                             static_cast<off_t>(slice.file_offset - lead));
  if (start == MAP_FAILED) return std::nullopt;
  const std::shared_ptr<void> mapping(start,
                                      [length, pin = slice.pin](void* mapped) { ::munmap(mapped, length); });
  if (::madvise(start, length, kPopulateRead) != 0) return std::nullopt;
  return Bytes{mapping, {static_cast<const char*>(start) + lead, slice.size}};
}

}  // namespace

bool LocalDisk::reserve(uint64_t bytes, EvictionClass use) {
  if (bytes == 0) return true;
  do {
    const uint64_t limit = limit_for(use);
    for (uint64_t used = used_; used + bytes <= limit;) {
      if (used_.compare_exchange_weak(used, used + bytes)) return true;
    }
  } while (evict_below(use));
  return false;
}

bool LocalDisk::evict_below(EvictionClass use) {
  return std::any_of(evictors_.begin(), evictors_.begin() + std::to_underlying(use),
                     [](const Evictor& evict) { return evict && evict(); });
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
  while (used_ > allowance_ && evict_below(EvictionClass::kUndrained)) continue;
}

Result<> LocalDisk::sync_names() const {
  if (::fsync(directory_.get()) != 0) return fail_errno("sync the cache");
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

void LocalFile::take_over(uint64_t bytes) {
  state_.lock()->made = true;
  local_disk_.used_ += bytes;
  charge(bytes);
}

LocalFile::~LocalFile() {
  if (state_.lock()->made && !local_disk_.keeps_files_)
    ::unlinkat(local_disk_.directory_.get(), name_.c_str(), 0);
  local_disk_.release(charged_);
}

Result<std::shared_ptr<const UniqueFd>> LocalFile::open() {
  const auto state = state_.lock();
  if (auto shared = state->descriptor.lock()) return shared;
  // A file that someone has deleted must not come back as zeros.
  const int flags = O_RDWR | O_CLOEXEC | (state->made ? 0 : O_CREAT | O_EXCL);
  UniqueFd opened(::openat(local_disk_.directory_.get(), name_.c_str(), flags, 0600));
  if (!opened)
    return fail(errno == ENOENT ? EIO : errno, "open {} in the cache: {}", name_, describe_errno(errno));
  state->made = true;
  auto shared = std::make_shared<const UniqueFd>(std::move(opened));
  state->descriptor = shared;
  return shared;
}

bool LocalFile::is_open() const {
  const auto state = state_.lock();
  return !state->descriptor.expired();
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
  TRY(clear(offset, length));
  charged_ -= length;
  local_disk_.release(length);
  return {};
}

Slice Slice::part(size_t offset, size_t length) const {
  return {pin, file, file_offset + offset, memory == nullptr ? nullptr : memory + offset, length};
}

Result<Bytes> Slice::load(BufferPool& pool) const {
  if (!file) return Bytes{pin, {memory, size}};
  const bool is_worth_mapping = size >= kBulkSize / 2 && !pool.is_registered();
  if (auto mapped = is_worth_mapping ? map_slice(*this) : std::nullopt) return std::move(*mapped);
  const MutableBuffer space = pool.take(size);
  LET(const size_t count, file->read_at(space.span, file_offset));
  if (count != size) return fail(EIO, "a file in the cache is shorter than it was");
  return space.first(count);
}

}  // namespace cistern::fs
