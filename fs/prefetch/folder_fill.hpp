#pragma once

#include "fs/prefetch/chunk_prefetcher.hpp"
#include "fs/vfs/names/paths.hpp"

namespace cistern::fs {

// Fetches the other small files of a folder in which programs read around.
class FolderFill {
 public:
  FolderFill(Cluster& cluster, DirectoryClient& names, Reader& reader, const ChunkIndex& index,
             ChunkPrefetcher& prefetcher)
      : cluster_(cluster),
        names_(names),
        reader_(reader),
        index_(index),
        prefetcher_(prefetcher),
        loads_(cluster.loop()) {}

  Task<> run();

 private:
  // These two give ENOSPC once the cache is full, and E2BIG if programs have read too little for more.
  Async<> fill_after(const AncestorChain& folder, std::string& last_name);
  Async<> fill(const AncestorChain& folder, const Entry& file);
  Task<> await_turn();

  Cluster& cluster_;
  DirectoryClient& names_;
  Reader& reader_;
  const ChunkIndex& index_;
  ChunkPrefetcher& prefetcher_;
  Loads loads_;
  bool has_failed_ = false;
};

}  // namespace cistern::fs
