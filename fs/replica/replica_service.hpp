#pragma once

#include "fs/buffer/buffer.hpp"

namespace cistern::fs {

// Takes copies of undrained data when the sequencer asks, and hands out what other nodes need for theirs. The
// same request has a restarted node check what it had, and a damaged buffer mended.
class ReplicaService {
 public:
  ReplicaService(Cluster& cluster, Buffer& buffer, BufferPool& buffers, BlockingPool& disk,
                 size_t runs_at_once);

 private:
  using Blocks = std::span<const BlockChecksum* const>;

  using Specs = std::span<const ReplicaSpec* const>;

  void note_failure(const Error& error);
  // Several must be neighbours in one pack.
  Async<> take(Specs specs);
  Async<> take_run(const ReplicaSpec& spec, Blob& blob, Blocks run);
  static Result<> write_adjoining(Blob& blob, Blocks run, std::string_view bytes);
  static Result<> write_blocks(Blob& blob, Blocks run, std::string_view bytes);
  Async<Taken> on_take(const TakeCopies& request);
  Async<Bytes> on_read(const ReadBlocks& request);

  Cluster& cluster_;
  Buffer& buffer_;
  BufferPool& buffers_;
  BlockingPool& disk_;
  size_t runs_at_once_;
  uint64_t arriving_space_ = 0;
};

}  // namespace cistern::fs
