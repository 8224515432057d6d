#pragma once

#include "fs/prefetch/chunk_prefetcher.hpp"
#include "fs/prefetch/list/list_finder.hpp"
#include "fs/prefetch/list/prefetch.pb.h"

namespace cistern::fs {

// For `cistern warm`: one node walks the files, and has each chunk loaded by its home. Both ends.
class Warmer {
 public:
  struct Tally {
    uint64_t files = 0;
    // Found so far.
    uint64_t bytes = 0;
    bool has_found_all = false;
    // These count once for each node that was to have them.
    uint64_t wanted_bytes = 0;
    uint64_t loaded_bytes = 0;
    uint64_t present_bytes = 0;
    uint64_t unfitting_bytes = 0;
    Misses misses;
  };
  // Hears how it is getting on, and ends it by returning false.
  using Progress = std::function<bool(const Tally&)>;

  Warmer(Cluster& cluster, const ListFinder::Mount& mount, ChunkIndex& index, ChunkPrefetcher& prefetcher);

  // The list may name folders too.
  Task<Tally> warm(std::shared_ptr<const FileList> list, bool everywhere, Progress progress);

 private:
  struct WarmJob;

  Task<> add(WarmJob& job, size_t index, AncestorChain object, size_t width);
  Task<> add_folder(WarmJob& job, size_t index, const AncestorChain& folder, size_t width);
  Task<> dispatch(WarmJob& job, Rank home);
  Task<> send(WarmJob& job, Rank rank, const Warm& request, const std::vector<size_t>& indices);
  Async<Warmed> on_warm(const Warm& request);
  Async<> load(const Warm::Range& range, FetchReason reason, Warmed::Outcome& outcome);

  Cluster& cluster_;
  const ListFinder::Mount& mount_;
  ChunkIndex& index_;
  ChunkPrefetcher& prefetcher_;
  // When each of the latest commands first came here.
  std::deque<std::pair<uint64_t, uint64_t>> commands_;
};

}  // namespace cistern::fs
