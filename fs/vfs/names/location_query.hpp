#pragma once

#include "fs/cache/index/chunk_index.hpp"
#include "fs/vfs/inode/inode_table.hpp"
#include "fs/vfs/inode/vfs.pb.h"
#include "fs/vfs/names/paths.hpp"
#include "meta/shard/directory_client.hpp"

namespace cistern::fs {

// Of a file, or of all below a directory.
struct FileLocation {
  uint64_t files = 0;
  uint64_t bytes = 0;
  bool undrained = false;
  // Some of it has fewer copies than two, or than were asked for.
  bool unprotected = false;
  // Some of it has no copy left.
  bool lost = false;
  struct Held {
    uint64_t written = 0;
    uint64_t cached = 0;
  };
  // Only the nodes and tiers that hold any of it.
  std::map<std::pair<Rank, uint32_t>, Held> places;
};

// Which nodes hold what. Both ends.
class LocationQuery {
 public:
  LocationQuery(Cluster& cluster, DirectoryClient& names, const InodeTable& inodes, const ChunkIndex& chunks,
                const Buffer& buffer);

  Async<FileLocation> locate(const Path& path);

 private:
  Async<> add(const AncestorChain& directory, const std::vector<Entry>& entries, FileLocation& total);
  Async<Holdings> on_count(const CountHoldings& request);

  Cluster& cluster_;
  DirectoryClient& names_;

  const InodeTable& inodes_;
  const ChunkIndex& chunks_;
  const Buffer& buffer_;
};

}  // namespace cistern::fs
