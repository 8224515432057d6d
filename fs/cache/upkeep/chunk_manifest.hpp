#pragma once

#include "fs/cache/index/chunk_index.hpp"
#include "fs/cache/upkeep/catalogue.hpp"

namespace cistern {

// Passes chunks from one job to the next. The catalogue may be out of date, and the files may not have
// reached the disk, so a chunk counts only once ChunkIndex::verify has passed it.
class ChunkManifest {
 public:
  explicit ChunkManifest(ChunkIndex& index) : table_(index.table()) {}

  // Takes over what `catalogue` lists of the tier's files, and deletes all others that hold chunks. Blocks.
  void inherit(size_t tier, const std::vector<CataloguePage>& catalogue);
  // Those that a later job could use.
  void catalogue(size_t tier, const TakePage& take) const;

 private:
  static bool inherit(const Locked<ChunkTable>& table, const std::shared_ptr<ChunkFile>& file,
                      const CataloguePage::Cell& listed);
  static CataloguePage::Cell describe(const Locked<ChunkTable>& table, const Cell& cell);

  Synchronized<ChunkTable>& table_;
};

}  // namespace cistern
