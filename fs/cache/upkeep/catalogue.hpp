#pragma once

#include <vector>

#include "fs/cache/policy/cache.pb.h"
#include "fs/cache/policy/chunk.hpp"
#include "fs/disk/store.hpp"

// The file in which a tier lists its chunks for the next job. These block.
namespace cistern {

constexpr const char* kCatalogueName = "catalogue";

using TakePage = std::function<void(CataloguePage)>;

CataloguePage::Chunk catalogue_entry(ChunkKey key, const Origin& origin, uint64_t checksum);
// The pages before any damage.
std::vector<CataloguePage> read_catalogue(const Store& store);
// `list` gives the pages to its argument one at a time, since all would take much memory.
Result<> write_catalogue(const Store& store, const std::function<void(const TakePage&)>& list);

}  // namespace cistern
