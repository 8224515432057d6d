#pragma once

#include "fs/buffer/buffer.hpp"
#include "fs/buffer/spills.hpp"

namespace cistern::fs {

// Gets written bytes, checked against their block checksums, from wherever they are: their writer, a partner,
// or a spill.
class ReplicaReader {
 public:
  // Reads a range of the file, all of which has drained.
  using FromStore = std::function<Async<Bytes>(uint64_t offset, uint64_t length)>;

  ReplicaReader(Cluster& cluster, Buffer& buffer, Spills& spills)
      : cluster_(cluster), buffer_(buffer), spills_(spills) {}

  // At most kBulkSize bytes. ENOENT if they have drained and gone; kDataLost if they are lost.
  // An upload gives no `from_store`. It is void once the sequencer changes, so it waits for no other.
  Async<Bytes> read(Extent extent, FromStore from_store = {});

 private:
  Async<Bytes> read_from(Rank rank, const Extent& extent);
  Async<ReplicaLocations> locate(const Extent& extent, bool for_upload);
  Async<Bytes> read_part(const ReplicaLocations::Part& part, const Extent& extent, bool for_upload);
  Async<Bytes> assemble(const Extent& extent, const ReplicaLocations& locations, const FromStore& from_store);

  Cluster& cluster_;
  Buffer& buffer_;
  Spills& spills_;
};

}  // namespace cistern::fs
