#pragma once

#include <mutex>

#include "fs/cache/policy/chunk.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::fs {

// A file in a tier that tells the user's other jobs on this host where its chunks were put. Nothing is ever
// erased from it, so a reader trusts only the checksum. Thread-safe; all of it blocks.
class ChunkLocations {
 public:
  static constexpr const char* kName = "locations";

  struct Location {
    uint64_t file = 0;
    bool in_segment = false;
    uint64_t offset = 0;
    uint64_t checksum = 0;
  };

  // Of the chunk as a file under that path has it, since some stores number their inodes anew at each mount.
  static uint64_t key_of(ChunkKey chunk, const Origin& origin) {
    return stable_hash({hash_of(chunk), raw(origin.path_hash), origin.size}) | 1U;
  }
  static std::optional<Location> find(const UniqueFd& directory, uint64_t key);

  // It takes up to a hundredth of `capacity`.
  ChunkLocations(const UniqueFd& directory, uint64_t capacity);
  void put(uint64_t key, const Location& location);

 private:
  const UniqueFd& directory_;
  // Made for the first chunk.
  UniqueFd file_;
  uint64_t largest_;
  std::mutex writing_;
};

}  // namespace cistern::fs
