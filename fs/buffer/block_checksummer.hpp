#pragma once

#include <functional>
#include <map>

#include "fs/buffer/blob.hpp"
#include "transport/bytes/checksum.hpp"

namespace cistern::fs {

// Takes the checksums of what is written to blobs, while the bytes are still in memory.
class BlockChecksummer {
 public:
  // No block crosses a multiple of this, so a small read checks little more than it needs.
  static constexpr uint64_t kLongest = 256 << 10U;

  using ReadBack = std::function<Result<std::string>(uint64_t offset, uint64_t length)>;

  // The range must have no block checksum.
  void add(BlobId blob, uint64_t offset, std::string_view bytes);

  // Takes the block checksums off a range that is about to be overwritten. What is left of them is verified
  // and summed anew. An error, which is EBADMSG for damage, changes nothing.
  Result<> open(BlobId blob, uint64_t from, uint64_t to, const ReadBack& read_back);

  [[nodiscard]] size_t size() const { return blocks_.size(); }
  std::vector<BlockChecksum> take();

 private:
  using Key = std::pair<BlobId, uint64_t>;

  void finish_running();
  void put(BlobId blob, uint64_t offset, size_t length, uint64_t sum);

  std::map<Key, BlockChecksum> blocks_;
  // The last block, which the next write may continue.
  std::optional<Extent> running_;
  std::optional<RunningChecksum> sum_;
};

}  // namespace cistern::fs
