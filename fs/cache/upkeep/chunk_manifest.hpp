#pragma once

#include "fs/cache/index/chunk_index.hpp"
#include "fs/cache/upkeep/manifest_file.hpp"

namespace cistern::fs {

// Passes chunks from one job to the next. The manifest may be out of date, and the files may not have
// reached the disk, so a chunk counts only once ChunkIndex::verify has passed it.
class ChunkManifest {
 public:
  explicit ChunkManifest(ChunkIndex& index) : table_(index.table()) {}

  // Takes over what `manifest` lists of the tier's files, and deletes all others that hold chunks. Blocks.
  void inherit(size_t tier, const std::vector<ManifestPage>& manifest);
  // Those that a later job could use.
  void manifest(size_t tier, const TakePage& take) const;

 private:
  static bool inherit(const Locked<ChunkTable>& table, const std::shared_ptr<ChunkFile>& file,
                      const ManifestPage::ChunkSlot& listed);
  static ManifestPage::ChunkSlot describe(const Locked<ChunkTable>& table, const ChunkSlot& slot);

  Synchronized<ChunkTable>& table_;
};

}  // namespace cistern::fs
