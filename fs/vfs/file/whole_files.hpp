#pragma once

#include "fs/bypass/protocol.hpp"
#include "fs/bypass/shared_counters.hpp"
#include "fs/cache/index/chunk_index.hpp"
#include "fs/vfs/inode/inode.hpp"

namespace cistern::fs {

// Hands out the cache's file of a large file that is here whole: to the kernel, for passthrough, or to a
// program, for --bypass. Thread-safe. Its calls block, and take the inode's lock.
class WholeFiles {
 public:
  struct Found {
    std::shared_ptr<const UniqueFd> file;
    uint64_t version = 0;

    // Whether it has just the inode's bytes, now that the lock is held again.
    [[nodiscard]] bool stands_for(const InodeState& inode) const;
  };

  // Nothing can evict a file while a program has it, so programs get no more than `most_held` bytes at once.
  WholeFiles(ChunkIndex& index, uint64_t most_held) : index_(index), most_held_(most_held) {}

  std::optional<Found> find(Inode& inode);
  // EAGAIN if the program must read through the mount for now.
  Result<bypass::Exchange> grant(Handle& handle, uint64_t socket);
  [[nodiscard]] const UniqueFd& shared_memory() const { return counters_.memory(); }
  [[nodiscard]] SharedCounters::Totals bypassed() const { return counters_.totals(); }

 private:
  [[nodiscard]] bool may_hold(const Inode& inode) const;
  std::shared_ptr<const void> hold(std::shared_ptr<const UniqueFd> file, uint64_t size);

  ChunkIndex& index_;
  const uint64_t most_held_;
  // Shared with the inodes, which outlive this.
  std::shared_ptr<std::atomic<uint64_t>> held_ = std::make_shared<std::atomic<uint64_t>>(0);
  SharedCounters counters_;
};

}  // namespace cistern::fs
