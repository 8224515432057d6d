#pragma once

#include "fs/buffer/buffer.hpp"

namespace cistern {

// Takes copies of undrained data when the sequencer asks, and hands out what other nodes need for theirs. The
// same request has a restarted node check what it had, and a damaged buffer mended.
class Partner {
 public:
  Partner(Cluster& cluster, Buffer& buffer, BufferPool& buffers, BlockingPool& disk);

 private:
  using Seals = std::span<const Seal* const>;

  void note_failure(const Error& error);
  Async<> take(const Consignment& consignment);
  Async<> take_run(const Consignment& consignment, Blob& blob, Seals run);
  Result<> store(Blob& blob, Seals run, std::string_view bytes);
  Async<Taken> on_take(const TakeCopies& request);
  Async<Bytes> on_read(const ReadSealed& request);

  Cluster& cluster_;
  Buffer& buffer_;
  BufferPool& buffers_;
  BlockingPool& disk_;
  uint64_t arriving_bytes_ = 0;
};

}  // namespace cistern
