#include "tools/bypass/cached_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <algorithm>

#include "tools/bypass/next_calls.hpp"

namespace cistern::bypass {
namespace {

// What Linux reads in one call.
constexpr size_t kLongestRead = 0x7ffff000;
// The program keeps the rest of its limit.
constexpr size_t kShareOfDescriptors = 16;
constexpr size_t kLowestOwnDescriptor = 512;

constinit std::atomic<size_t> open_files;

size_t descriptor_limit() {
  rlimit limit{};
  ::syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
  return limit.rlim_cur;
}

}  // namespace

// Empty unless it looks like a large file of a mount. It asks no file system's server.
std::optional<CachedFile::Identity> CachedFile::identity_of(int fd) {
  struct statx status;
  if (::syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO | STATX_SIZE,
                &status) != 0 ||
      !S_ISREG(status.stx_mode) || status.stx_dev_major != 0 || status.stx_blksize != kPreferredTransfer ||
      status.stx_size < kSmallestFile)
    return std::nullopt;
  return Identity{status.stx_dev_minor, status.stx_ino, status.stx_size, status.stx_mtime.tv_sec,
                  status.stx_mtime.tv_nsec};
}

std::optional<CachedFile> CachedFile::ask_for(int fd) {
  const auto identity = identity_of(fd);
  if (!identity || open_files >= descriptor_limit() / kShareOfDescriptors) return std::nullopt;
  Exchange exchange;
  if (::syscall(SYS_getrandom, &exchange.socket, sizeof exchange.socket, GRND_NONBLOCK) < 0)
    return std::nullopt;
  const sockaddr_un address = address_of(exchange.socket);
  const auto socket = static_cast<int>(::syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (socket < 0) return std::nullopt;
  const bool is_granted = ::syscall(SYS_bind, socket, &address, sizeof address) == 0 &&
                          ::syscall(SYS_ioctl, fd, kAsk, &exchange) == 0 && exchange.size == identity->size;
  CachedFile cached;
  cached.identity_ = *identity;
  cached.mark_ = exchange.mark;
  const bool has_come = is_granted && cached.receive(socket);
  close_own(socket);
  return has_come ? std::optional(cached) : std::nullopt;
}

bool CachedFile::receive(int socket) {
  Envelope envelope;
  if (::syscall(SYS_recvmsg, socket, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) return false;
  const cmsghdr* const header = CMSG_FIRSTHDR(&envelope.message);
  const std::span received(envelope.descriptors(),
                           header == nullptr ? 0 : (header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  file_ = -1;
  // Anyone can send to the socket, but only the daemon knows the mark.
  if (received.size() == 2 && envelope.mark == mark_) {
    void* const counters =
        map_own(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED, received[1], 0);
    counters_ = counters == MAP_FAILED ? nullptr : static_cast<Counters*>(counters);
    // Programs count on getting the lowest free number.
    file_ = static_cast<int>(::syscall(SYS_fcntl, received[0], F_DUPFD_CLOEXEC,
                                       std::min(kLowestOwnDescriptor, descriptor_limit() / 2)));
  }
  for (const int descriptor : received) close_own(descriptor);
  process_ = ::syscall(SYS_getpid);
  ++open_files;
  if (file_ >= 0 && counters_ != nullptr) return true;
  close();
  return false;
}

void CachedFile::close() {
  const off_t offset = seek(file_, 0, SEEK_CUR);
  // The program may have closed it, and got its number again.
  if (file_ >= 0 && (offset == mark_ || offset == mark_ + kRevoked)) close_own(file_);
  if (counters_ != nullptr) ::syscall(SYS_munmap, counters_, sizeof(Counters));
  --open_files;
}

bool CachedFile::holds() const { return seek(file_, 0, SEEK_CUR) == mark_ && !counters_->front().is_void; }

bool CachedFile::is_of_this_process() const { return process_ == ::syscall(SYS_getpid); }

size_t CachedFile::available(off_t offset, size_t length) const {
  if (offset < 0 || static_cast<uint64_t>(offset) >= identity_.size) return 0;
  return std::min({length, identity_.size - offset, kLongestRead});
}

// The grant is checked afterwards: if it still holds, nothing has begun to change the file.
bool CachedFile::read_cached(std::span<const iovec> parts, size_t length, off_t offset) const {
  const ssize_t count = parts.size() == 1
                            ? next.pread(file_, parts[0].iov_base, length, offset)
                            : next.preadv(file_, parts.data(), static_cast<int>(parts.size()), offset);
  if (count != static_cast<ssize_t>(length) || !holds()) return false;
  (*counters_)[process_ % counters_->size()].read_bytes.fetch_add(length, std::memory_order_relaxed);
  return true;
}

std::optional<ssize_t> CachedFile::read(int fd, std::span<const iovec> parts, size_t length,
                                        const off_t* offset) const {
  // Only the mount knows whether the end is still the end.
  const auto wanted =
      static_cast<ssize_t>(available(offset != nullptr ? *offset : seek(fd, 0, SEEK_CUR), length));
  if (wanted == 0) return std::nullopt;
  if (offset != nullptr) return read_cached(parts, wanted, *offset) ? std::optional(wanted) : std::nullopt;

  // One step takes the range, so that all who share the offset get different bytes.
  const off_t start = seek(fd, wanted, SEEK_CUR) - wanted;
  if (start < 0) return std::nullopt;
  auto count = static_cast<ssize_t>(available(start, wanted));
  if (count == 0 || !read_cached(parts, count, start)) {
    const iovec taken{parts[0].iov_base, static_cast<size_t>(wanted)};
    if (parts.size() == 1) parts = {&taken, 1};
    count = next.preadv(fd, parts.data(), static_cast<int>(parts.size()), start);
  }
  if (count != wanted) seek(fd, std::max<ssize_t>(count, 0) - wanted, SEEK_CUR);
  // The program's own call will fail in the same way.
  return count < 0 ? std::nullopt : std::optional(count);
}

std::optional<void*> CachedFile::map(void* address, size_t length, int protection, int flags,
                                     off_t offset) const {
  void* const mapping = next.mmap(address, length, protection, flags, file_, offset);
  if (mapping == MAP_FAILED) return std::nullopt;
  if (holds()) {
    (*counters_)[process_ % counters_->size()].mapped_bytes.fetch_add(
        std::min(length, identity_.size - std::min<uint64_t>(identity_.size, offset)),
        std::memory_order_relaxed);
    return mapping;
  }
  // A fixed one is replaced, so that no other thread gets its place.
  if ((flags & MAP_FIXED) == 0) ::syscall(SYS_munmap, mapping, length);
  return std::nullopt;
}

}  // namespace cistern::bypass
