#pragma once

#include "fs/backing/backing.hpp"
#include "meta/cluster/cluster.hpp"
#include "meta/model/layout.hpp"
#include "transport/async/blocking_pool.hpp"
#include "transport/base/descriptor_budget.hpp"

namespace cistern::fs {

// Blobs under hidden names in the backing directory, for writes that the cache has no room for or fails. Each
// belongs to one commit and is only ever appended to. Any node can read them.
class Spills {
 public:
  struct Open {
    BlobId blob;
    // Between writes, only with a slot.
    std::optional<BackingFile> file;
    DescriptorSlot slot;
    uint64_t size = 0;
    // The store may have lost some of its bytes.
    Result<> health;
  };

  Spills(Cluster& cluster, const Backing& backing, BufferPool& buffers, BlockingPool& pool);

  // Makes `spill` if there is none. Returns where the bytes are, as an extent at offset 0.
  Async<Extent> append(std::optional<Open>& spill, std::string_view bytes);
  // Makes it durable, and readable on other nodes; or else removes it.
  Async<> finish(Open spill);

  // ENOENT if it has gone.
  Async<Bytes> read(BlobId blob, uint64_t offset, uint64_t length);
  Async<> remove(BlobId blob);

 private:
  [[nodiscard]] std::string name_of(BlobId blob) const {
    return lasting_hidden_name(cluster_.epoch().job(), raw(blob));
  }

  Cluster& cluster_;
  Backing backing_;
  BufferPool& buffers_;
  BlockingPool& pool_;
};

}  // namespace cistern::fs
