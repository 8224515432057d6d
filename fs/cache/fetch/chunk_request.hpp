#pragma once

#include "fs/cache/policy/admission.hpp"
#include "fs/cache/policy/cache.pb.h"
#include "fs/cache/policy/chunk.hpp"
#include "transport/async/loop.hpp"
#include "transport/base/time_histogram.hpp"

namespace cistern::fs {

// A chunk that this node wants.
struct ChunkRequest {
  using ReadRange = std::function<Async<Bytes>(uint64_t offset, uint64_t length)>;

  const Source& source;
  uint64_t index = 0;
  FetchReason reason;
  // If there is one, it is tried first, with a range of the source. It asks the node that wrote the bytes, or
  // else `reads_store`.
  ReadRange directly;
  bool reads_store = false;

  [[nodiscard]] ChunkKey key() const { return {SourceKey{source.key()}, index}; }
};

// Of a chunk.
struct ByteRange {
  uint64_t offset = 0;
  uint64_t length = 0;
};

// What this node has fetched since the mount.
struct FetchStats {
  uint64_t peer_bytes = 0;
  uint64_t backing_bytes = 0;
  // Of those, what a peer would have been asked for if it were faster.
  uint64_t diverted_bytes = 0;
  // Without what a peer had to fetch first, or sent in a batch.
  TimeHistogram peer_times;
  TimeHistogram backing_times;
};

}  // namespace cistern::fs
