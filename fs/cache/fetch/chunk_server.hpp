#pragma once

#include "fs/cache/fetch/fetcher.hpp"
#include "fs/cache/policy/fanout_tree.hpp"

namespace cistern::fs {

// Answers other nodes' requests for chunks.
class ChunkServer {
 public:
  ChunkServer(Cluster& cluster, ChunkIndex& index, Fetcher& fetcher, BufferPool& buffers, BlockingPool& disk);

  [[nodiscard]] uint64_t served_bytes() const { return served_bytes_; }
  // Of the chunks that it has told other nodes that it lacks.
  [[nodiscard]] uint64_t missed_bytes() const { return missed_bytes_; }

 private:
  Async<ChunkAnswer> answer(const FetchChunk& request);
  Async<ChunkAnswer> look_for(const FetchChunk& request);
  Async<Bytes> on_fetch(const FetchChunk& request);
  Async<Fetched> on_fetch_many(const FetchChunks& request);

  Cluster& cluster_;
  ChunkIndex& index_;
  Fetcher& fetcher_;
  BufferPool& buffers_;
  BlockingPool& disk_;
  FanoutTree fanout_;
  uint64_t served_bytes_ = 0;
  uint64_t missed_bytes_ = 0;
};

}  // namespace cistern::fs
