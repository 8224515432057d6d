#pragma once

#include "fs/backing/lookup/locator.hpp"
#include "fs/buffer/buffer.hpp"
#include "fs/cache/index/chunk_index.hpp"
#include "fs/cache/policy/cache.pb.h"
#include "meta/model/layout.hpp"

namespace cistern::fs {

// The cache's own work: it moves chunks between tiers, and passes a lasting cache from job to job.
class CacheMaintenance {
 public:
  struct Parts {
    Cluster& cluster;
    Tiers& tiers;
    ChunkIndex& index;
    Buffer& buffer;
    Locator& locator;
    BufferPool& buffers;
    BlockingPool& disk;
  };

  // Takes over what the last job left.
  CacheMaintenance(Parts parts, std::string_view backing_path, Duration settling_time);

  Task<> run();
  // Keeps each tier's headroom free, and lets one that a full disk has shrunk grow back.
  Task<> follow_free_space();
  // Once this node's writes have drained: gives them the keys by which a later job will ask for them.
  Task<> persist_written();
  // Blocks. Call it last.
  void save() const;

 private:
  Async<> persist(FileId id, Instant deadline);
  // Notes the chunks that it has passed on.
  Result<> persist_extent(const Extent& extent, SourceKey key, const Origin& origin, Instant deadline,
                          std::set<uint64_t>& passed);
  Result<> copy_chunk(const Layout& content, const IncomingChunk& chunk);

  Parts parts_;

  uint64_t store_;
  Duration settling_time_;
  struct Persisted {
    std::vector<std::pair<const LocalDisk*, ManifestPage>> written;
    std::deque<LocalFile> links;
  };
  Synchronized<Persisted> persisted_;
};

}  // namespace cistern::fs
