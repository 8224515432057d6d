#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <unordered_set>

#include "fs/cache/admission.hpp"
#include "fs/cache/catalogue.hpp"
#include "fs/cache/held_chunks.hpp"
#include "fs/cache/read_plan.hpp"
#include "fs/cache/shelf.hpp"

namespace cistern {

// The chunks that this node holds, on all its tiers. Thread-safe. What blocks is for disk threads.
class ChunkIndex {
 public:
  // A chunk that is on its way here.
  struct Arrival {
    ChunkKey key;
    Origin origin;
    Use use = Use::kCopy;
    Motive motive;

    [[nodiscard]] uint64_t length() const { return chunk_length(origin.size, key.index); }
  };

  explicit ChunkIndex(Tiers& tiers);

  // Neither knows of a chunk that an earlier job left, until `verify` has passed it.
  std::optional<Slice> find(ChunkKey key);
  [[nodiscard]] bool contains(ChunkKey key) const;
  // The file of a source that is here whole, for the kernel to read by itself.
  std::shared_ptr<const Descriptor> hand_out(SourceKey source, uint64_t size);
  // The bytes of what `find` has given. Blocks.
  Result<Bytes> load(ChunkKey key, const Slice& slice, BufferPool& buffers);
  // The same, or EBADMSG. A chunk that seems damaged is not found again until `verify` has passed it.
  Result<Bytes> load_checked(ChunkKey key, const Slice& slice, BufferPool& buffers);

  // One read of a chunk, in however many calls, whether it is here or not.
  void note_read(ChunkKey key, uint64_t length);
  // The same for all that is here of a source, which the kernel may read without a word.
  void note_open(SourceKey source, uint64_t size);
  // Treats it as if it had just arrived. Returns false if it is not on a disk.
  bool renew(const Arrival& arrival);

  // See HeldChunks.
  void hold(ChunkKey key, Bytes bytes, bool early);
  void passed(ChunkKey key);
  bool expire_held();

  // chunk_placement.cpp
  [[nodiscard]] bool has_free_space_for(const Arrival& arrival) const;
  // Whether `store` would be likely to take it. It may evict what is of a lower use. Blocks.
  bool has_room_for(const Arrival& arrival);
  // Returns whether it is on a disk now. Blocks.
  Result<bool> store(const Arrival& arrival, const Bytes& bytes);
  // chunk_promotion.cpp
  // Moves some chunks that are read much to a faster tier. Returns whether more are waiting. Blocks.
  bool promote(BufferPool& buffers);

  // chunk_catalogue.cpp
  // Takes over what `catalogue` lists of the tier's files, and deletes all others that hold chunks. Blocks.
  void inherit(size_t tier, const std::vector<CataloguePage>& catalogue);
  // Those that a later job could use.
  void catalogue(size_t tier, const TakePage& take) const;
  [[nodiscard]] uint64_t changes() const { return changes_; }
  [[nodiscard]] bool is_unverified(ChunkKey key) const;
  [[nodiscard]] std::vector<uint64_t> chunk_hashes() const;
  // Checks a chunk that an earlier job left or that seemed damaged, and drops it if it is. Blocks.
  void verify(const Arrival& arrival, BufferPool& buffers);

  // With `shared`, other nodes have plans of their own.
  void set_plan(ReadPlan plan, bool shared);
  [[nodiscard]] bool has_ordered_plan() const { return has_ordered_plan_; }
  // Gives `work` the plan, under the lock.
  template <class Work>
  auto with_plan(const Work& work) {
    const std::scoped_lock lock(mutex_);
    return work(plan_);
  }
  // See Admission.
  uint64_t tick();

  [[nodiscard]] uint64_t capacity() const { return capacity_; }
  [[nodiscard]] uint64_t bytes(Use use) const;
  // For each tier.
  [[nodiscard]] std::vector<uint64_t> bytes_of(SourceKey source, uint64_t size) const;
  // For each, a number for the file that has its first chunk; 0 if none does.
  [[nodiscard]] std::vector<uint64_t> files_with(std::span<const Label> labels) const;

 private:
  struct Chunk {
    enum class State : uint8_t { kWriting, kUnverified, kReady };

    Cell* cell = nullptr;
    uint32_t offset = 0;
    State state = State::kWriting;
    uint64_t checksum = 0;
    Origin origin;
    Usage usage;
  };
  // A chunk on its way to another tier.
  struct Traveller {
    Arrival arrival;
    Usage usage;
    Bytes bytes;
  };
  using Lock = std::unique_lock<std::mutex>;

  // These need the lock held.
  [[nodiscard]] const Chunk* chunk_at(ChunkKey key) const;
  Chunk* chunk_at(ChunkKey key);
  void add(ChunkKey key, const Chunk& chunk);
  void remove(Cell& cell);
  void forget(ChunkKey key, std::shared_ptr<Cell> cell);
  bool inherit(const std::shared_ptr<ChunkFile>& file, const CataloguePage::Cell& listed);
  [[nodiscard]] CataloguePage::Cell describe(const Cell& cell) const;
  std::optional<Slice> slice_of(ChunkKey key, const Chunk& chunk, Lock& lock);
  void note_hit(ChunkKey key, Chunk& chunk);
  void update(Chunk& chunk, const Arrival& arrival);
  [[nodiscard]] Claim claim_of(const Arrival& arrival) const;
  [[nodiscard]] Standing standing_of(const Cell& cell) const;
  [[nodiscard]] static bool is_in_use(const std::shared_ptr<Cell>& cell);
  Cell* find_weakest(Shelf& shelf, Use use, size_t samples, uint64_t stale_before = 0);
  Cell* find_victim(Shelf& shelf, const Claim& claim);
  void discard(Cell& cell);
  std::optional<std::vector<std::shared_ptr<Cell>>> find_rivals(const Cell& riser, uint64_t space);
  [[nodiscard]] std::vector<std::shared_ptr<Cell>> cells_tied_to(const Cell& cell) const;
  [[nodiscard]] std::vector<Shelf*> shelves_for(SourceKey source);
  Result<bool> write(const Arrival& arrival, Usage usage, const Bytes& bytes, Shelf::Spot spot, Lock& lock);

  bool evict(Shelf& shelf, Use use);
  Shelf* make_room(const Arrival& arrival, const std::vector<Shelf*>& shelves);
  Result<bool> put(const Arrival& arrival, Usage usage, const Bytes& bytes, Shelf& shelf);
  std::vector<Traveller> take_off(std::shared_ptr<Cell> cell, BufferPool& buffers);
  void settle(const Traveller& traveller, unsigned level);
  void promote(ChunkKey key, BufferPool& buffers);

  const uint64_t capacity_;
  mutable std::mutex mutex_;
  std::deque<Shelf> shelves_;
  std::unordered_map<ChunkKey, Chunk, ChunkKeyHash> chunks_;
  boost::unordered_flat_map<Label, SourceKey> by_label_;
  HeldChunks held_;
  Admission admission_;
  ReadPlan plan_;
  uint64_t plan_spares_before_ = 0;
  std::atomic<bool> has_ordered_plan_ = false;
  // Chunks that were read on a slow tier.
  std::unordered_set<ChunkKey, ChunkKeyHash> rising_;
  std::atomic<uint64_t> changes_ = 0;
};

}  // namespace cistern
