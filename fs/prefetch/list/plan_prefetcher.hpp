#pragma once

#include "fs/prefetch/chunk_prefetcher.hpp"
#include "fs/prefetch/list/list_finder.hpp"

namespace cistern::fs {

// Gives the cache this node's plan, and fetches its files: in order ahead of the readers, or the weightiest.
class PlanPrefetcher {
 public:
  struct Progress {
    size_t files = 0;
    bool weighted = false;
    // Those that it has dealt with.
    size_t reached = 0;
    Misses misses;
  };

  PlanPrefetcher(const ListFinder::Mount& mount, ChunkIndex& index, ChunkPrefetcher& prefetcher, bool shared)
      : mount_(mount), index_(index), prefetcher_(prefetcher), shared_(shared) {}

  // Replaces the last plan. Returns what is amiss with the first files, as far as that shows within a moment.
  Task<Misses> adopt(std::shared_ptr<const FileList> list);
  [[nodiscard]] std::optional<Progress> progress() const;

 private:
  struct Run;

  Task<> carry_out(std::shared_ptr<Run> run);
  Task<> put_right(std::shared_ptr<Run> run);
  Task<> look_up(std::shared_ptr<Run> run);
  Task<bool> fetch(const std::shared_ptr<Run>& run, size_t index, const AncestorChain& file,
                   const ChunkRange& part);
  // Whether the readers are about to want the next chunk.
  bool is_near(Run& run);
  bool is_past(size_t index);

  const ListFinder::Mount& mount_;
  ChunkIndex& index_;
  ChunkPrefetcher& prefetcher_;
  bool shared_;
  std::shared_ptr<Run> run_;
  uint64_t adoptions_ = 0;
};

}  // namespace cistern::fs
