#pragma once

#include "fs/buffer/buffer.hpp"
#include "fs/cache/index/chunk_index.hpp"
#include "fs/prefetch/list/list_finder.hpp"
#include "fs/prefetch/list/prefetch.pb.h"

namespace cistern::fs {

// For `cistern order`: finds out which files of a list are cached, and where. Both ends.
class Orderer {
 public:
  struct Order {
    std::vector<uint32_t> indices;
    Misses misses;
  };

  Orderer(Cluster& cluster, const ListFinder::Mount& mount, const ChunkIndex& index, const Buffer& buffer);

  Task<Order> order(std::shared_ptr<const FileList> list);

 private:
  [[nodiscard]] uint64_t group_of_written(const Entry& file) const;
  Task<> ask_caches(std::span<const PathHash> path_hashes, std::span<uint64_t> groups,
                    std::vector<Rank>& peers);
  Async<FindCached> on_find(const FindCached& request);

  Cluster& cluster_;
  const ListFinder::Mount& mount_;
  const ChunkIndex& index_;
  const Buffer& buffer_;
};

}  // namespace cistern::fs
