#pragma once

#include <list>
#include <unordered_map>

#include "fs/buffer/blob_disks.hpp"
#include "fs/buffer/buffer.pb.h"
#include "fs/buffer/write_activity.hpp"
#include "meta/cluster/cluster.hpp"
#include "meta/model/layout.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// Names what one node wrote to one file between two versions, wherever that is held.
enum class CommitId : uint64_t {};

// This node's blobs. A blob lives while anything needs it: a writer, an undrained version, a deleted file
// that is open, or, until the space is wanted, the hope that a drained file will be read again. Thread-safe,
// but for coroutines.
class Buffer {
 public:
  // Takes over the blobs that an earlier daemon left, as strays, until the sequencer has said which count.
  Buffer(Cluster& cluster, BlobDisks disks, BufferPool& buffers, BlockingPool& disk, BlockingPool& syncing);

  [[nodiscard]] const BlobDisks& disks() const { return disks_; }
  [[nodiscard]] Rank rank() const { return cluster_.self(); }

  // On that disk, or else on the one whose turn it is.
  std::shared_ptr<Blob> make_blob(LocalDisk* disk = nullptr);
  // Room for a short write in a blob that small files share, a *pack*, since a file on the disk would cost
  // more than their bytes. Empty if there is none. Blocks.
  struct PackedRange {
    std::shared_ptr<Blob> blob;
    uint64_t offset = 0;
  };
  std::optional<PackedRange> reserve_in_pack(uint64_t bytes);
  // For one that has failed.
  void end_pack() const { *pack_.lock() = {}; }
  // Makes it if need be, on a disk with room for `bytes`.
  Task<std::shared_ptr<Blob>> blob_for_copy(BlobId id, uint64_t bytes);
  [[nodiscard]] std::shared_ptr<Blob> find(BlobId id) const;
  [[nodiscard]] bool is_stray(BlobId id) const;
  [[nodiscard]] Blobs strays() const;
  [[nodiscard]] std::shared_ptr<BlobPin> pin(BlobId id);

  // Unchecked. ENOENT if it is not here.
  [[nodiscard]] Result<Slice> slice(const Extent& extent) const;
  // Checked. The same error if it is damaged, of which the sequencer is told.
  Async<Bytes> read(const Extent& extent);

  // Makes what is committed of them durable. Blocks.
  [[nodiscard]] Result<> sync(const Blobs& blobs) const;

  // These keep `blobs` until the drain retires the commit.
  CommitId commit(const Blobs& blobs, const std::vector<BlockChecksum>& blocks, uint64_t bytes);
  void keep_copy(const ReplicaSpec& spec, const Blobs& blobs);
  // From now on copies stay after their drain, as this node's own writes do, for a restart without their
  // writer.
  void keep_drained_copies() { keeps_copies_ = true; }
  void note_journaled(CommitId commit_id);
  // Returns its bytes.
  uint64_t retire(CommitId commit_id);
  // This node's own, the largest first, until they have `bytes`.
  [[nodiscard]] std::vector<CommitId> journaled_commit_ids(uint64_t bytes) const;
  // How often a sequencer has asked what this node holds.
  [[nodiscard]] uint64_t block_reports() const { return block_reports_; }
  void note_owner(CommitId commit_id, FileId file);
  // The files of which it has drained bytes, the latest first.
  [[nodiscard]] std::vector<FileId> drained_files() const;

  [[nodiscard]] WriteActivity& activity() { return activity_; }
  void count_uncommitted(int64_t bytes) { uncommitted_bytes_ += bytes; }
  [[nodiscard]] uint64_t uncommitted_bytes() const { return uncommitted_bytes_; }
  // Written on this node.
  [[nodiscard]] uint64_t undrained_bytes() const;
  // Of those, what the journal is not known to have.
  [[nodiscard]] uint64_t unjournaled_bytes() const;
  // Kept for other nodes.
  [[nodiscard]] uint64_t partner_bytes() const { return partner_bytes_; }
  // What those take of the disks.
  [[nodiscard]] uint64_t partner_space() const { return partner_space_; }

 private:
  struct Undrained {
    Blobs blobs;
    std::vector<BlockChecksum> blocks;
    uint64_t bytes = 0;
    bool own = true;
    bool journaled = false;

    [[nodiscard]] bool is_damaged() const;
    [[nodiscard]] uint64_t space() const;
  };
  using Kept = std::list<std::shared_ptr<Blob>>;

  std::shared_ptr<Blob> add_blob(BlobId id, bool written_here, LocalDisk* disk);
  void keep(CommitId commit_id, Undrained undrained);
  void note_drained(const Retire& request);

  bool evict_outdated();
  bool evict(const LocalDisk& disk);
  void drop(BlobId id);
  Task<> report_damage(BlobId id);
  Async<Bytes> on_read(const ReadExtent& request);
  Async<BlockReport> on_block_report(const RequestBlockReport& request);
  Async<SyncCopies> on_sync(const SyncCopies& request);
  Async<> on_retire(const Retire& request);

  Cluster& cluster_;
  BlobDisks disks_;
  BufferPool& buffers_;
  BlockingPool& disk_;
  BlockingPool& syncing_;
  // For blobs and commits. It starts at random, since no other daemon may use the same.
  std::atomic<uint64_t> next_id_;
  std::atomic<int64_t> uncommitted_bytes_ = 0;
  std::atomic<uint64_t> own_bytes_ = 0;
  std::atomic<uint64_t> partner_bytes_ = 0;
  std::atomic<uint64_t> partner_space_ = 0;
  std::atomic<bool> keeps_copies_ = false;
  WriteActivity activity_;
  uint64_t block_reports_ = 0;

  struct Contents {
    std::shared_ptr<Blob> unkeep(Kept::iterator blob);

    std::unordered_map<BlobId, std::weak_ptr<Blob>> blobs;
    size_t next_sweep = 0;
    std::map<CommitId, Undrained> undrained;
    std::map<BlobId, std::shared_ptr<Blob>> strays;
    uint64_t drained_bytes = 0;
    // Of `kept`, by `outdated_at`.
    std::set<std::pair<uint64_t, BlobId>> outdating;
    Kept kept;  // oldest first
    std::unordered_map<BlobId, Kept::iterator> kept_at;
  };
  Synchronized<Contents> contents_;
  struct Pack {
    LocalDisk* disk = nullptr;
    std::weak_ptr<Blob> blob;
    uint64_t size = 0;
  };
  // Locked before `contents_`.
  mutable Synchronized<Pack> pack_;
};

}  // namespace cistern::fs
