#pragma once

#include "fs/vfs/permissions.hpp"
#include "fs/vfs/reader.hpp"
#include "fs/vfs/writer.hpp"

namespace cistern {

enum class HandleId : uint64_t {};

// How the kernel is to treat an open file.
struct Opened {
  HandleId handle{};
  bool keeps_pages = false;
  bool direct = false;
  bool needs_flush = false;
  std::optional<int> passthrough;
};

// The open files, and the path that each one's bytes take. Thread-safe, and never waits for another node.
class Files {
 public:
  Files(InodeTable& inodes, Reader& reader, Writer& writer, Buffer& buffer, Kernel& kernel, const User& user);

  // ESTALE makes the kernel look the name up again, and come back with the right inode.
  Result<Opened> open(const InodePtr& inode, int flags, bool created);
  [[nodiscard]] HandlePtr at(HandleId id) const;
  void release(HandleId id);
  // For the end of the mount, when no more releases will come.
  void release_all();

 private:
  void try_passthrough(Inode& inode);

  InodeTable& inodes_;
  Reader& reader_;
  Writer& writer_;
  Buffer& buffer_;
  Kernel& kernel_;
  const User& user_;
  mutable std::mutex mutex_;
  std::unordered_map<HandleId, HandlePtr> handles_;
  uint64_t last_handle_ = 0;
};

}  // namespace cistern
