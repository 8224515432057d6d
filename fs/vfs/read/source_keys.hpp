#pragma once

#include "fs/cache/policy/chunk.hpp"
#include "meta/model/layout.hpp"

// The names under which a file's bytes are cached.
namespace cistern::fs {

inline SourceKey base_key(const Entry& file) {
  const Fingerprint& base = file.base();
  return SourceKey{stable_hash({base.identity(), base.size(), static_cast<uint64_t>(base.mtime()),
                                static_cast<uint64_t>(base.ctime()), base.serial(),
                                static_cast<uint64_t>(file.generation())})};
}

inline SourceKey extent_key(const Extent& extent) {
  return SourceKey{stable_hash({raw(extent.blob), extent.blob_offset, extent.length}, "piece")};
}

}  // namespace cistern::fs
