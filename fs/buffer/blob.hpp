#pragma once

#include <map>

#include "fs/disk/local_file.hpp"
#include "fs/disk/slice.hpp"
#include "meta/model/entry.hpp"
#include "meta/model/layout.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

struct BlobPin;

inline uint64_t end_of(const BlockChecksum& block) { return block.offset() + block.length(); }
// The disk's block in which it starts is paid for by the bytes before it.
inline uint64_t space_for(const BlockChecksum& block) {
  return in_whole_blocks(end_of(block)) - in_whole_blocks(block.offset());
}

// Written bytes of one file, or of many small ones, on the node that wrote them or as a copy. What has been
// committed never changes, and has block checksums. Thread-safe.
class Blob {
 public:
  // One that is not `written_here` has only what its block checksums cover.
  // `path` is absolute if it is `linked_from` another disk; see BlobDisks.
  Blob(LocalDisk& disk, std::string path, LocalDisk* linked_from, BlobId blob_id, bool written_here);
  // An earlier daemon of this mount has written it, so the machine has lost none of it.
  void trust() { written_here_ = true; }
  static std::string name_of(BlobId id);

  static std::optional<BlobId> id_of_file(std::string_view name);

  // As LocalFile's.
  void take_over(uint64_t bytes);
  Result<std::shared_ptr<const UniqueFd>> open();

  void add_block(const BlockChecksum& block);
  [[nodiscard]] bool has_block(const BlockChecksum& block) const;
  // Whether the range is here, and not known to be damaged.
  [[nodiscard]] bool holds(uint64_t from, uint64_t to) const;

  // These block. ENOENT for what is not here; EBADMSG for what turns out to be damaged, and is so marked.
  Result<Bytes> read_checked(uint64_t from, uint64_t to, BufferPool& pool);
  Result<Bytes> read_unchecked(uint64_t from, uint64_t to, BufferPool& pool);

  // Grows with each block, so it tells whether the committed bytes have been synced since.
  [[nodiscard]] uint64_t version() const { return version_; }
  // Blocks. The kernel reports a failed write-back once, so here it is remembered.
  Result<> sync_bytes();

  [[nodiscard]] bool is_damaged(uint64_t offset) const;
  // That of the block that is just this range, if there is one.
  [[nodiscard]] std::optional<uint64_t> checksum_of(uint64_t from, uint64_t to) const;

  const BlobId id;
  const Instant made_at = Clock::now();
  LocalFile file;

  // Since it last drained.
  std::atomic<bool> was_read = false;
  // The last version that is durable, with the file's name.
  std::atomic<uint64_t> synced_version = 0;
  // These are under the buffer's lock. The first has the files whose bytes this daemon has written to it.
  std::vector<FileId> owners;
  // How many of those no longer use it.
  size_t drops = 0;
  std::weak_ptr<BlobPin> pin;
  // Once this much has drained from the node, a later checkpoint has taken its place.
  uint64_t outdated_at = UINT64_MAX;

 private:
  struct ChecksummedBlock {
    uint64_t end;
    uint64_t checksum;
    bool damaged = false;
  };
  using Blocks = std::map<uint64_t, ChecksummedBlock>;

  static Blocks::const_iterator first_after(const Blocks& blocks, uint64_t offset);

  std::atomic<bool> written_here_;
  std::optional<LocalFile> link_;
  struct Contents {
    Blocks blocks;
    bool has_damage = false;
  };
  Synchronized<Contents> contents_;
  std::atomic<uint64_t> version_ = 1;
  Synchronized<Result<>> synced_;
};

using Blobs = std::vector<std::shared_ptr<Blob>>;

// An open file's hold on a blob. It takes effect only when the file is deleted, since until then what has
// drained can be read from the backing store.
struct BlobPin {
  std::shared_ptr<Blob> kept;
};

}  // namespace cistern::fs
