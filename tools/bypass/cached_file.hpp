#pragma once

#include <optional>
#include <span>

#include "fs/bypass/protocol.hpp"

namespace cistern::bypass {

// The cache's file behind one of the program's descriptors. Each call reads through the mount instead
// wherever the daemon has revoked it. The offset stays in the program's descriptor, so `dup`, `fork` and
// `exec` share it as ever.
class CachedFile {
 public:
  // Asks the daemon, if `fd` may be a large file of a mount.
  static std::optional<CachedFile> ask_for(int fd);
  void close();

  // Descriptors can be replaced in ways that no library sees.
  [[nodiscard]] bool is_behind(int fd) const { return identity_of(fd) == identity_; }
  // Whether it has been neither revoked, nor closed by the program.
  [[nodiscard]] bool holds() const;
  // It may be false in a child that shares its parent's memory, but not its descriptors.
  [[nodiscard]] bool is_of_this_process() const;

  // These give nothing if the program's own call must be made. The first takes `fd`'s offset for a null one.
  std::optional<ssize_t> read(int fd, std::span<const iovec> parts, size_t length, const off_t* offset) const;
  std::optional<void*> map(void* address, size_t length, int protection, int flags, off_t offset) const;

 private:
  // A file that was replaced outside the job may have the inode number of its predecessor.
  struct Identity {
    uint64_t device = 0;
    uint64_t inode = 0;
    uint64_t size = 0;
    int64_t seconds = 0;
    uint32_t nanoseconds = 0;

    bool operator==(const Identity&) const = default;
  };

  static std::optional<Identity> identity_of(int fd);
  bool receive(int socket);
  [[nodiscard]] size_t available(off_t offset, size_t length) const;
  [[nodiscard]] bool read_cached(std::span<const iovec> parts, size_t length, off_t offset) const;

  Identity identity_;
  int file_ = 0;
  int64_t mark_ = 0;
  long process_ = 0;
  Counters* counters_ = nullptr;
};

}  // namespace cistern::bypass
