#pragma once

#include "fs/prefetch/list/list_finder.hpp"
#include "fs/prefetch/list/prefetch.pb.h"
#include "fs/prefetch/preloader.hpp"

namespace cistern {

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

  Warmer(Cluster& cluster, const ListFinder::Mount& mount, ChunkIndex& index, Preloader& preloader);

  // The list may name folders too.
  Task<Tally> warm(std::shared_ptr<const FileList> list, bool everywhere, Progress progress);

 private:
  struct Errand;

  Task<> add(Errand& errand, size_t index, Chain object, size_t width);
  Task<> add_folder(Errand& errand, size_t index, const Chain& folder, size_t width);
  Task<> dispatch(Errand& errand, Rank home);
  Task<> send(Errand& errand, Rank rank, const Warm& request, const std::vector<size_t>& indices);
  Async<Warmed> on_warm(const Warm& request);
  Async<> load(const Warm::Range& range, Motive motive, Warmed::Outcome& outcome);

  Cluster& cluster_;
  const ListFinder::Mount& mount_;
  ChunkIndex& index_;
  Preloader& preloader_;
  // When each of the latest commands first came here.
  std::deque<std::pair<uint64_t, uint64_t>> commands_;
};

}  // namespace cistern
