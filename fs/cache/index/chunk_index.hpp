#pragma once

#include <unordered_set>

#include "fs/cache/index/chunk_table.hpp"
#include "fs/cache/policy/read_plan.hpp"
#include "transport/base/tuning.hpp"

namespace cistern::fs {

// The chunks that this node holds, on all its tiers. Thread-safe. What blocks is for disk threads.
class ChunkIndex {
 public:
  explicit ChunkIndex(Tiers& tiers, Tuning tuning = {});

  // Neither knows of a chunk that an earlier job left, until `verify` has passed it.
  // Unless it `may_block`, the first also passes over one whose file would have to be opened.
  std::optional<Slice> find(ChunkKey key, bool may_block = true);
  [[nodiscard]] bool contains(ChunkKey key) const;
  // The file of a source that is here whole, for the kernel to read by itself.
  std::shared_ptr<const UniqueFd> hand_out(SourceKey source, uint64_t size);
  // The bytes of what `find` has given. Blocks.
  Result<Bytes> load(ChunkKey key, const Slice& slice, BufferPool& buffers);
  // The same, or EBADMSG. A chunk that seems damaged is not found again until `verify` has passed it.
  Result<Bytes> load_checked(ChunkKey key, const Slice& slice, BufferPool& buffers);

  // One read of a chunk, in however many calls, whether it is here or not.
  void note_read(ChunkKey key, uint64_t length);
  // The same for all that is here of a source, which the kernel may read without a word.
  void note_open(SourceKey source, uint64_t size);
  // Treats it as if it had just arrived. Returns false if it is not on a disk.
  bool renew(const IncomingChunk& incoming);

  // See MemoryChunkCache.
  void hold(ChunkKey key, Bytes bytes, bool early);
  void passed(ChunkKey key);
  bool expire_held();

  // Grows whenever what a later job could use has changed.
  [[nodiscard]] uint64_t changes() const { return table_.lock()->changes; }
  [[nodiscard]] bool is_unverified(ChunkKey key) const;
  [[nodiscard]] std::vector<uint64_t> chunk_hashes() const;
  // Checks a chunk that an earlier job left or that seemed damaged, and drops it if it is. Returns its bytes
  // if this call has found them intact. Blocks.
  std::optional<Bytes> verify(const IncomingChunk& incoming, BufferPool& buffers);

  // With `shared`, other nodes have plans of their own.
  void set_plan(ReadPlan plan, bool shared);
  [[nodiscard]] bool has_ordered_plan() const { return has_ordered_plan_; }
  // Gives `work` the plan, under the lock.
  template <class Work>
  auto with_plan(const Work& work) {
    return work(table_.lock()->plan);
  }
  // See Admission.
  uint64_t tick();

  [[nodiscard]] uint64_t capacity() const { return capacity_; }
  [[nodiscard]] uint64_t bytes(EvictionClass use) const;
  [[nodiscard]] uint64_t bytes(EvictionClass use, size_t tier) const;
  // Before any chunk arrives: see ChunkLocations. Blocks.
  void share_with_neighbours();
  // For each tier.
  [[nodiscard]] std::vector<uint64_t> bytes_of(SourceKey source, uint64_t size) const;
  // For each, a number for the file that has its first chunk; 0 if none does.
  [[nodiscard]] std::vector<uint64_t> files_with(std::span<const PathHash> path_hashes) const;

  // For ChunkWriter, TierMigrator and ChunkManifest.
  Synchronized<ChunkTable>& table() { return table_; }
  [[nodiscard]] Tiers& tiers() const { return tiers_; }

 private:
  static std::optional<Slice> slice_of(ChunkKey key, const CachedChunk& chunk, Locked<ChunkTable>& table,
                                       bool may_block);

  Tiers& tiers_;
  const uint64_t capacity_;
  Synchronized<ChunkTable> table_;
  std::atomic<bool> has_ordered_plan_ = false;
};

}  // namespace cistern::fs
