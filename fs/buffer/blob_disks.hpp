#pragma once

#include <set>

#include "fs/buffer/blob.hpp"

namespace cistern::fs {

// The disks that take written bytes. The main one has the journal, and a name for every blob: the file
// itself, or a symbolic link to it. So that one cache is all that a recovery must be told of. Thread-safe
// once built.
class BlobDisks {
 public:
  explicit BlobDisks(LocalDisk& main) : for_new_{&main} {}
  // Its blobs are in `folder`, which is absolute. Unless it `takes_new` ones, it only keeps those that it
  // has.
  void add(LocalDisk& disk, std::filesystem::path folder, bool takes_new);

  [[nodiscard]] LocalDisk& main() const { return *for_new_.front(); }
  [[nodiscard]] const std::vector<LocalDisk*>& for_new() const { return for_new_; }
  [[nodiscard]] std::vector<LocalDisk*> all() const;
  [[nodiscard]] uint64_t capacity() const;
  // Each in turn, but for those that have failed.
  [[nodiscard]] LocalDisk& next() const;
  // The next that can make that much room, or else the main one. Blocks.
  [[nodiscard]] LocalDisk& next_with_room(uint64_t bytes) const;

  [[nodiscard]] std::shared_ptr<Blob> make_blob(LocalDisk& disk, BlobId id, bool written_here) const;
  // Those that an earlier daemon has left. Blocks.
  [[nodiscard]] Blobs find_blobs() const;
  // Blocks.
  [[nodiscard]] Result<> sync_names(const std::set<LocalDisk*>& disks) const;

 private:
  std::vector<LocalDisk*> for_new_;
  std::vector<std::pair<LocalDisk*, std::filesystem::path>> further_;
  std::unique_ptr<std::atomic<size_t>> turn_ = std::make_unique<std::atomic<size_t>>(0);
};

}  // namespace cistern::fs
