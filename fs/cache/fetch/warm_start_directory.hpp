#pragma once

#include "fs/cache/index/chunk_index.hpp"
#include "fs/cache/policy/cache.pb.h"
#include "meta/cluster/cluster.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// Tells a home which other node has a chunk from an earlier job: as that one's home, or as its writer. Both
// ends.
class WarmStartDirectory {
 public:
  WarmStartDirectory(Cluster& cluster, const ChunkIndex& index, BlockingPool& disk);

  // Each answer is given once. The first call asks the nodes, and waits a little for them.
  Task<std::optional<Rank>> take_holder(ChunkKey key);

 private:
  enum class Progress { kNotBegun, kUnderWay, kDone };

  Task<> gather();
  Async<KeptChunks> on_list(const ListKeptChunks& request);

  Cluster& cluster_;
  const ChunkIndex& index_;
  BlockingPool& disk_;
  AsyncCondVar progressed_;
  Progress gathering_ = Progress::kNotBegun;
  Instant patient_until_;
  std::unordered_map<uint64_t, Rank> holders_;
  // This node's chunks by their homes, once one has asked.
  std::optional<std::map<Rank, KeptChunks>> own_;
  Semaphore sorting_;
};

}  // namespace cistern::fs
