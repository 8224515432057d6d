#include "fs/store/store.hpp"

#include <fcntl.h>

namespace cistern {

bool Store::reserve(uint64_t bytes, Use use) {
  for (size_t victim = 0;;) {
    uint64_t used = used_;
    while (used + bytes <= capacity_) {
      if (used_.compare_exchange_weak(used, used + bytes)) return true;
    }
    if (std::cmp_equal(victim, std::to_underlying(use))) return false;
    if (!evictors_.at(victim) || !evictors_.at(victim)()) ++victim;
  }
}

Result<> Store::sync_names() const {
  if (::fsync(directory_.get()) != 0) return fail_errno("sync the cache");
  return {};
}

StoredFile::~StoredFile() {
  if (made_ && !store_.keeps_files_) ::unlinkat(store_.directory_.get(), name_.c_str(), 0);
  store_.release(charged_);
}

Result<std::shared_ptr<const Descriptor>> StoredFile::open() {
  const std::scoped_lock lock(mutex_);
  if (auto shared = descriptor_.lock()) return shared;
  // A file that someone has deleted must not come back as zeros.
  const int flags = O_RDWR | O_CLOEXEC | (made_ ? 0 : O_CREAT | O_EXCL);
  Descriptor opened(::openat(store_.directory_.get(), name_.c_str(), flags, 0600));
  if (!opened)
    return fail(errno == ENOENT ? EIO : errno, "open {} in the cache: {}", name_, describe_errno(errno));
  made_ = true;
  auto shared = std::make_shared<const Descriptor>(std::move(opened));
  descriptor_ = shared;
  return shared;
}

bool StoredFile::is_open() const {
  const std::scoped_lock lock(mutex_);
  return !descriptor_.expired();
}

Result<> StoredFile::punch(uint64_t offset, uint64_t length) {
  LET(const auto file, open());
  if (::fallocate(file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                  static_cast<off_t>(length)) != 0) {
    return fail_errno("free space in the cache");
  }
  charged_ -= length;
  store_.release(length);
  return {};
}

Slice Slice::part(size_t offset, size_t length) const {
  return {pin, file, file_offset + offset, memory == nullptr ? nullptr : memory + offset, length};
}

Result<Bytes> Slice::load(BufferPool& pool) const {
  if (!file) return Bytes{pin, {memory, size}};
  const Space space = pool.take(size);
  LET(const size_t count, file->read_at(space.span, file_offset));
  if (count != size) return fail(EIO, "a file in the cache is shorter than it was");
  return space.first(count);
}

}  // namespace cistern
