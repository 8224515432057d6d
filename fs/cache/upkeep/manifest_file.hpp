#pragma once

#include <vector>

#include "fs/cache/policy/cache.pb.h"
#include "fs/cache/policy/chunk.hpp"
#include "fs/disk/local_file.hpp"
#include "fs/disk/slice.hpp"

// The file in which a tier lists its chunks for the next job. These block.
namespace cistern::fs {

constexpr const char* kManifestName = "catalogue";

using TakePage = std::function<void(ManifestPage)>;

ManifestPage::Chunk manifest_entry(ChunkKey key, const Origin& origin, uint64_t checksum);
// The pages before any damage.
std::vector<ManifestPage> read_manifest(const LocalDisk& local_disk);
// `list` gives the pages to its argument one at a time, since all would take much memory.
Result<> write_manifest(const LocalDisk& local_disk, const std::function<void(const TakePage&)>& list);

}  // namespace cistern::fs
