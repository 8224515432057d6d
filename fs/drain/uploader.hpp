#pragma once

#include "fs/backing/backing.hpp"
#include "fs/buffer/buffer.hpp"
#include "fs/drain/drain.pb.h"

namespace cistern {

// Writes versions to the backing store when the drain asks. Every node has one.
class Uploader {
 public:
  Uploader(Cluster& cluster, const Backing& backing, Buffer& buffer, BlockingPool& pool);

 private:
  Async<Entry> write_version(const Upload& upload, const BackingFile& directory, const bool& cancelled);
  Async<> write_range(const BackingFile& file, const std::vector<Piece>& pieces, const bool& cancelled);
  Async<Entry> on_upload(const Upload& upload);
  Async<> on_cancel(const CancelUpload& request);

  Cluster& cluster_;
  const Backing& backing_;
  Buffer& buffer_;
  BlockingPool& pool_;
  Semaphore transfers_;
  std::map<std::string, bool> cancelled_;  // of the uploads under way
};

// The node that holds most of its bytes.
Rank best_uploader(const Upload& upload, Rank otherwise);

// An attribute that the store refuses is reported and skipped.
Result<> set_attributes_leniently(const BackingFile& directory, const std::string& name, const Entry& present,
                                  const Entry& wanted);

}  // namespace cistern
