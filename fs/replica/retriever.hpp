#pragma once

#include "fs/buffer/buffer.hpp"
#include "fs/buffer/spills.hpp"

namespace cistern {

// Gets written bytes, checked against their seals, from wherever they are: their writer, a partner, or a
// spill.
class Retriever {
 public:
  // Reads a range of the file, all of which has drained.
  using FromStore = std::function<Async<Bytes>(uint64_t offset, uint64_t length)>;

  Retriever(Cluster& cluster, Buffer& buffer, Spills& spills)
      : cluster_(cluster), buffer_(buffer), spills_(spills) {}

  // At most kBulkSize bytes. ENOENT if they have drained and gone; kDataLost if they are lost.
  Async<Bytes> read(Piece piece, FromStore from_store = {});

 private:
  Async<Bytes> read_from(Rank rank, const Piece& piece);
  Async<Bytes> read_part(const Keepers::Part& part, const Piece& piece);
  Async<Bytes> assemble(const Piece& piece, const Keepers& keepers, const FromStore& from_store);

  Cluster& cluster_;
  Buffer& buffer_;
  Spills& spills_;
};

}  // namespace cistern
