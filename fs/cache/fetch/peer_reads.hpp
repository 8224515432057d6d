#pragma once

#include <variant>

#include "fs/cache/policy/cache.pb.h"
#include "fs/cache/policy/chunk.hpp"
#include "meta/cluster/cluster.hpp"

namespace cistern::fs {

inline ChunkKey key_of(const FetchChunk& request) {
  return {SourceKey{request.source().key()}, request.index()};
}
inline uint64_t length_of(const FetchChunk& request) {
  return request.length() != 0 ? request.length() : chunk_length(request.source().size(), request.index());
}

using ChunkAnswer = std::variant<Bytes, Referral>;

// Sends requests for chunks to other nodes. Small ones that no program waits for go many to a message.
class PeerReads {
 public:
  static constexpr uint64_t kLargestGathered = 512 << 10U;
  static constexpr size_t kMaxInBatch = 64;

  explicit PeerReads(Cluster& cluster) : cluster_(cluster) {}

  Async<ChunkAnswer> ask(Rank rank, const FetchChunk& request);

  // Of the chunks that a home has said that it lacks.
  [[nodiscard]] uint64_t missed_bytes() const { return missed_bytes_; }
  [[nodiscard]] uint64_t messages() const { return messages_; }

 private:
  struct Batch {
    AsyncCondVar answered;
    FetchChunks request;
    uint64_t bytes = 0;
    std::optional<Result<Fetched>> reply;
  };

  [[nodiscard]] Duration timeout_for(const FetchChunk& request) const;
  Async<ChunkAnswer> ask_alone(Rank rank, const FetchChunk& request);
  Async<ChunkAnswer> ask_in_batch(Rank rank, const FetchChunk& request, bool gathers);

  Cluster& cluster_;
  std::map<Rank, std::shared_ptr<Batch>> gathering_;
  uint64_t messages_ = 0;
  uint64_t missed_bytes_ = 0;
};

}  // namespace cistern::fs

template <>
inline constexpr bool cistern::transport::kIsBulk<cistern::fs::Fetched> = true;
