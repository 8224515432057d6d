#include "fs/cache/index/chunk_locations.hpp"

#include <fcntl.h>

namespace cistern::fs {
namespace {

// The file is a series of hash tables, each four times as large as the last. A key is in the first whose
// bucket had room for it.
struct LocationRow {
  // 0 in an empty one.
  uint64_t key;
  uint64_t file;
  uint64_t offset : 63;
  uint64_t in_segment : 1;
  // XOR the key, since a reader may see parts of two rows.
  uint64_t checksum;
};
using LocationBucket = std::array<LocationRow, 16>;

constexpr uint64_t kFirstBuckets = 256;
constexpr uint64_t kLargestLocations = uint64_t{1} << 30U;

// Returns the offset of the key's row, or else of where it would go in a file of up to `largest` bytes.
std::pair<uint64_t, LocationRow> find_row(const UniqueFd& file, uint64_t key, uint64_t largest) {
  for (uint64_t first = 0, buckets = kFirstBuckets;; first += buckets, buckets *= 4) {
    const uint64_t offset = (first + stable_hash({key, buckets}) % buckets) * sizeof(LocationBucket);
    LocationBucket bucket{};
    std::ignore = file.read_at({reinterpret_cast<char*>(bucket.data()), sizeof bucket}, offset);
    size_t row = 0;
    while (row < bucket.size() && bucket.at(row).key != key && bucket.at(row).key != 0) ++row;
    if (row == bucket.size() && (first + 5 * buckets) * sizeof bucket <= largest) continue;
    if (row == bucket.size()) row = key / 2 % bucket.size();
    return {offset + row * sizeof(LocationRow), bucket.at(row)};
  }
}

}  // namespace

std::optional<ChunkLocations::Location> ChunkLocations::find(const UniqueFd& directory, uint64_t key) {
  const UniqueFd file(::openat(directory.get(), kName, O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  const LocationRow row = find_row(file, key, kLargestLocations).second;
  if (row.key != key) return std::nullopt;
  return Location{row.file, row.in_segment != 0, row.offset, row.checksum ^ key};
}

ChunkLocations::ChunkLocations(const UniqueFd& directory, uint64_t capacity)
    : directory_(directory), largest_(std::min(capacity / 100, kLargestLocations)) {}

void ChunkLocations::put(uint64_t key, const Location& location) {
  const LocationRow row{key, location.file, location.offset, location.in_segment ? 1U : 0U,
                        location.checksum ^ key};
  const std::scoped_lock turn(writing_);
  if (!file_) {
    file_ = UniqueFd(::openat(directory_.get(), kName, O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_RANDOM);
  }
  // Other jobs then read it from the store.
  std::ignore =
      file_.write_at({reinterpret_cast<const char*>(&row), sizeof row}, find_row(file_, key, largest_).first);
}

}  // namespace cistern::fs
