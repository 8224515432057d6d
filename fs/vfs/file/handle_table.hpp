#pragma once

#include "fs/drain/plan/drain.pb.h"
#include "fs/vfs/file/locks.hpp"
#include "fs/vfs/file/whole_files.hpp"
#include "fs/vfs/inode/permissions.hpp"
#include "fs/vfs/read/reader.hpp"
#include "fs/vfs/write/committer.hpp"
#include "fs/vfs/write/writer.hpp"

namespace cistern::fs {

// How the kernel is to treat an open file.
struct Opened {
  HandleId handle{};
  bool keeps_pages = false;
  bool direct = false;
  bool needs_flush = false;
  std::optional<int> passthrough;
};

// The open files, and the path that each one's bytes take. Thread-safe, but for coroutines.
class HandleTable {
 public:
  HandleTable(Rpc& rpc, InodeTable& inodes, Revalidator& revalidator, Reader& reader, WholeFiles& whole_files,
              Originals& originals, Writer& writer, Committer& committer, Locks& locks, Buffer& buffer,
              Kernel& kernel, BlockingPool& pool, const User& user, const Settings& settings);

  // ESTALE makes the kernel look the name up again, and come back with the right inode.
  // Empty if other nodes must be asked, which `open` does.
  // `id` is the number of the kernel's request, so that one which is repeated takes the place of its first
  // handle. Without it, the handle ends with this daemon.
  std::optional<Result<Opened>> try_open(const InodePtr& inode, int flags, HandleId id);
  Async<Opened> open(InodePtr inode, int flags, bool created, HandleId id = {});
  // For one that an earlier daemon has opened: at once, and then when its inode is no placeholder any more.
  HandlePtr inherit(const HandleNote& known, Ledger::Note note);
  void complete_inherited(Handle& handle);
  // See ImplicitHandles.
  Result<HandlePtr> open_implicitly(const InodePtr& inode);
  [[nodiscard]] HandlePtr at(HandleId id) const;
  void release(HandleId id);
  // For the end of the mount, when no more releases will come.
  void release_all();

 private:
  Result<Opened> add_handle(const InodePtr& inode, int flags, bool created, HandleId id);
  void write_note(Handle& handle, const InodeState& inode, int flags, bool created);
  void close(const HandlePtr& released);
  void try_passthrough(InodeState& inode, const WholeFiles::Found& whole);
  [[nodiscard]] bool bypasses_pages(const InodeState& inode, int flags) const;
  Async<FindOpen> on_find_open(const FindOpen& request);

  InodeTable& inodes_;
  Revalidator& revalidator_;
  Reader& reader_;
  WholeFiles& whole_files_;
  Originals& originals_;
  Writer& writer_;
  Committer& committer_;
  Locks& locks_;
  Buffer& buffer_;
  Kernel& kernel_;
  BlockingPool& pool_;
  const User& user_;
  const Settings& settings_;
  struct Table {
    std::unordered_map<HandleId, HandlePtr> handles;
    uint64_t last_handle = 0;
  };
  Synchronized<Table> table_;
};

}  // namespace cistern::fs
