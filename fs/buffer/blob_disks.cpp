#include "fs/buffer/blob_disks.hpp"

#include <sys/stat.h>

namespace cistern::fs {

void BlobDisks::add(LocalDisk& disk, std::filesystem::path folder, bool takes_new) {
  further_.emplace_back(&disk, std::move(folder));
  if (takes_new) for_new_.push_back(&disk);
}

std::vector<LocalDisk*> BlobDisks::all() const {
  std::vector disks{&main()};
  for (const auto& [disk, folder] : further_) disks.push_back(disk);
  return disks;
}

uint64_t BlobDisks::capacity() const {
  uint64_t bytes = 0;
  for (const LocalDisk* const disk : for_new_) bytes += disk->capacity();
  return bytes;
}

LocalDisk& BlobDisks::next() const {
  LocalDisk& disk = *for_new_[(*turn_)++ % for_new_.size()];
  return disk.refuses_blobs ? main() : disk;
}

LocalDisk& BlobDisks::next_with_room(uint64_t bytes) const {
  const size_t first = (*turn_)++;
  for (size_t turn = first; turn < first + for_new_.size(); ++turn) {
    LocalDisk& disk = *for_new_[turn % for_new_.size()];
    if (disk.refuses_blobs || bytes > disk.capacity() || !disk.reserve(bytes, EvictionClass::kUndrained))
      continue;
    disk.release(bytes);
    return disk;
  }
  return main();
}

std::shared_ptr<Blob> BlobDisks::make_blob(LocalDisk& disk, BlobId id, bool written_here) const {
  for (const auto& [further, folder] : further_) {
    if (further == &disk)
      return std::make_shared<Blob>(disk, folder / Blob::name_of(id), &main(), id, written_here);
  }
  return std::make_shared<Blob>(disk, Blob::name_of(id), nullptr, id, written_here);
}

Blobs BlobDisks::find_blobs() const {
  Blobs blobs;
  for (const auto& [name, bytes] : main().find_files()) {
    const auto id = Blob::id_of_file(name);
    if (!id) continue;
    std::error_code is_no_link;
    const auto target = std::filesystem::read_symlink(
        fmt::format("/proc/self/fd/{}/{}", main().directory().get(), name), is_no_link);
    if (is_no_link) {
      blobs.emplace_back(make_blob(main(), *id, false))->take_over(bytes);
      continue;
    }
    const auto tier =
        std::ranges::find(further_, target.parent_path(), [](const auto& one) { return one.second; });
    // One in a cache that has not been named this time is on nobody's budget.
    struct stat status{};
    if (tier != further_.end()) ::stat(target.c_str(), &status);
    blobs
        .emplace_back(std::make_shared<Blob>(tier != further_.end() ? *tier->first : main(), target, &main(),
                                             *id, false))
        ->take_over(status.st_blocks * 512);
  }
  return blobs;
}

Result<> BlobDisks::sync_names(const std::set<LocalDisk*>& disks) const {
  for (const auto& [disk, folder] : further_) {
    if (disks.contains(disk)) TRY(disk->sync_names(folder));
  }
  return main().sync_names();
}

}  // namespace cistern::fs
