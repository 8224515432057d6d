#include "fs/cache/chunk_index.hpp"

namespace cistern {
namespace {

constexpr size_t kMostRising = 65'536;

uint64_t capacity_of(const Tiers& tiers) {
  uint64_t bytes = 0;
  for (const Tier& tier : tiers) bytes += tier.store.capacity();
  return bytes;
}

}  // namespace

ChunkIndex::ChunkIndex(Tiers& tiers) : capacity_(capacity_of(tiers)), admission_(capacity_) {
  for (Tier& tier : tiers) {
    Shelf& shelf = shelves_.emplace_back(tier, shelves_.size());
    for (const Use use : {Use::kCopy, Use::kHome})
      tier.store.set_evictor(use, [this, &shelf, use] { return evict(shelf, use); });
  }
}

const ChunkIndex::Chunk* ChunkIndex::chunk_at(ChunkKey key) const {
  const auto found = chunks_.find(key);
  return found == chunks_.end() ? nullptr : &found->second;
}

ChunkIndex::Chunk* ChunkIndex::chunk_at(ChunkKey key) {
  return const_cast<Chunk*>(std::as_const(*this).chunk_at(key));
}

void ChunkIndex::add(ChunkKey key, const Chunk& chunk) {
  chunks_.emplace(key, chunk);
  if (key.index == 0) by_label_[chunk.origin.label] = key.source;
}

void ChunkIndex::remove(Cell& cell) {
  for (const ChunkKey key : cell.keys) {
    const Chunk chunk = chunks_.extract(key).mapped();
    if (chunk.usage.heat > 0) admission_.note_eviction(hash_of(key), chunk.usage);
    const auto named = by_label_.find(chunk.origin.label);
    if (key.index == 0 && named != by_label_.end() && named->second == key.source) by_label_.erase(named);
  }
  cell.file->shelf.remove(cell);
  ++changes_;
}

// For one that is of no use. Nobody can be reading it.
void ChunkIndex::forget(ChunkKey key, std::shared_ptr<Cell> cell) {
  Cell& unpinned = *cell;
  cell.reset();
  chunks_.erase(key);
  std::erase(unpinned.keys, key);
  if (unpinned.keys.empty()) remove(unpinned);
}

// Those that give space back only together with `cell`, as all of a file do that the kernel was handed.
std::vector<std::shared_ptr<Cell>> ChunkIndex::cells_tied_to(const Cell& cell) const {
  const ChunkFile& file = *cell.file;
  if (!file.handed_out) return {file.shelf.share(cell)};
  std::vector<std::shared_ptr<Cell>> cells;
  const ChunkKey known = cell.keys.front();
  for (uint64_t index = chunk_count(chunks_.at(known).origin.size); index-- > 0;) {
    const Chunk* const chunk = chunk_at({known.source, index});
    if (chunk != nullptr && chunk->cell->file == cell.file &&
        !Shelf::is_pinned(file.shelf.share(*chunk->cell)))
      cells.push_back(file.shelf.share(*chunk->cell));
  }
  return cells;
}

// It may release the lock.
std::optional<Slice> ChunkIndex::slice_of(ChunkKey key, const Chunk& chunk, Lock& lock) {
  ChunkFile& file = *chunk.cell->file;
  Slice slice{.pin = file.shelf.share(*chunk.cell),
              .file = file.kept_open,
              .file_offset = chunk.cell->offset + chunk.offset,
              .size = chunk_length(chunk.origin.size, key.index)};
  if (slice.file) return slice;
  lock.unlock();
  slice.file = file.stored.open().value_or(nullptr);
  if (!slice.file) return std::nullopt;
  if (file.source) return slice;
  lock.lock();
  file.shelf.keep_open(file, slice.file);
  return slice;
}

std::optional<Slice> ChunkIndex::find(ChunkKey key) {
  Lock lock(mutex_);
  if (const auto held = held_.find(key)) return Slice::of(*held);
  const Chunk* const chunk = chunk_at(key);
  if (chunk == nullptr || chunk->state != Chunk::State::kReady) return std::nullopt;
  return slice_of(key, *chunk, lock);
}

bool ChunkIndex::contains(ChunkKey key) const {
  const std::scoped_lock lock(mutex_);
  const Chunk* const chunk = chunk_at(key);
  return held_.is_unfinished(key) || (chunk != nullptr && chunk->state != Chunk::State::kUnverified);
}

std::shared_ptr<const Descriptor> ChunkIndex::hand_out(SourceKey source, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  ChunkFile* file = nullptr;
  for (uint64_t index = 0; index < chunk_count(size); ++index) {
    const Chunk* const chunk = chunk_at({source, index});
    if (chunk == nullptr || chunk->state != Chunk::State::kReady) return nullptr;
    if (index > 0 && file != chunk->cell->file.get()) return nullptr;
    file = chunk->cell->file.get();
    if (file->is_whole) break;
  }
  if (file == nullptr || !file->source) return nullptr;
  file->is_whole = true;
  if (!std::exchange(file->handed_out, true)) ++changes_;
  return file->stored.open().value_or(nullptr);
}

Result<Bytes> ChunkIndex::load(ChunkKey key, const Slice& slice, BufferPool& buffers) {
  Lock lock(mutex_);
  const Chunk* const chunk = chunk_at(key);
  const Tier* const tier = chunk == nullptr ? nullptr : &chunk->cell->file->shelf.tier;
  lock.unlock();
  if (tier != nullptr) tier->approach();
  return slice.load(buffers);
}

Result<Bytes> ChunkIndex::load_checked(ChunkKey key, const Slice& slice, BufferPool& buffers) {
  auto bytes = load(key, slice, buffers);
  if (!bytes && bytes.error().code != EIO) return bytes;
  const auto sum = bytes ? std::optional(chunk_checksum(bytes->view)) : std::nullopt;
  const std::scoped_lock lock(mutex_);
  Chunk* const chunk = chunk_at(key);
  if (chunk == nullptr) return fail(EBADMSG, "was evicted while it was being read");
  if (sum == chunk->checksum) return bytes;
  if (chunk->state == Chunk::State::kReady) chunk->state = Chunk::State::kUnverified;
  return fail(EBADMSG, "is damaged");
}

void ChunkIndex::note_hit(ChunkKey key, Chunk& chunk) {
  const uint64_t length = chunk_length(chunk.origin.size, key.index);
  if (chunk.usage.last == 0) admission_.note_inherited_hit(length);
  admission_.note_read(chunk.usage, length);
  if (chunk.cell->file->shelf.tier.level > 0 && rising_.size() < kMostRising) rising_.insert(key);
}

void ChunkIndex::note_read(ChunkKey key, uint64_t length) {
  const std::scoped_lock lock(mutex_);
  if (Chunk* const chunk = chunk_at(key)) return note_hit(key, *chunk);
  if (!held_.is_unfinished(key)) admission_.note_miss(hash_of(key), length);
}

void ChunkIndex::note_open(SourceKey source, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  for (uint64_t index = 0; index < chunk_count(size); ++index) {
    if (Chunk* const chunk = chunk_at({source, index})) note_hit({source, index}, *chunk);
  }
}

// Its home and its path may have changed since it came.
void ChunkIndex::update(Chunk& chunk, const Arrival& arrival) {
  if (chunk.usage.last == 0) admission_.note_inherited_hit(arrival.length());
  chunk.usage = {admission_.tick(), admission_.heat(chunk.usage)};
  if (arrival.use > chunk.cell->use || (arrival.use < chunk.cell->use && chunk.cell->keys.size() == 1))
    chunk.cell->file->shelf.change_use(*chunk.cell, arrival.use);
  if (arrival.key.index == 0 && arrival.origin.label != chunk.origin.label) {
    by_label_.erase(chunk.origin.label);
    by_label_[arrival.origin.label] = arrival.key.source;
  }
  chunk.origin.label = arrival.origin.label;
}

bool ChunkIndex::renew(const Arrival& arrival) {
  const std::scoped_lock lock(mutex_);
  Chunk* const chunk = chunk_at(arrival.key);
  if (chunk == nullptr || chunk->state == Chunk::State::kUnverified) return false;
  update(*chunk, arrival);
  return true;
}

void ChunkIndex::hold(ChunkKey key, Bytes bytes, bool early) {
  const std::scoped_lock lock(mutex_);
  held_.put(key, std::move(bytes), early);
}

void ChunkIndex::passed(ChunkKey key) {
  const std::scoped_lock lock(mutex_);
  const Chunk* const chunk = chunk_at(key);
  chunk != nullptr && chunk->state == Chunk::State::kReady ? held_.drop(key) : held_.note_finished(key);
}

bool ChunkIndex::expire_held() {
  const std::scoped_lock lock(mutex_);
  return held_.expire();
}

void ChunkIndex::set_plan(ReadPlan plan, bool shared) {
  const std::scoped_lock lock(mutex_);
  std::swap(plan_, plan);
  has_ordered_plan_ = plan_.is_ordered();
  plan_spares_before_ = shared && plan_.is_ordered() ? admission_.tick() : 0;
}

uint64_t ChunkIndex::tick() {
  const std::scoped_lock lock(mutex_);
  return admission_.tick();
}

uint64_t ChunkIndex::bytes(Use use) const {
  const std::scoped_lock lock(mutex_);
  uint64_t bytes = 0;
  for (const Shelf& shelf : shelves_) bytes += shelf.bytes(use);
  return bytes;
}

std::vector<uint64_t> ChunkIndex::bytes_of(SourceKey source, uint64_t size) const {
  const std::scoped_lock lock(mutex_);
  std::vector<uint64_t> bytes(shelves_.size());
  for (uint64_t index = 0; index < chunk_count(size); ++index) {
    if (const Chunk* const chunk = chunk_at({source, index}))
      bytes[chunk->cell->file->shelf.number] += chunk_length(size, index);
  }
  return bytes;
}

std::vector<uint64_t> ChunkIndex::files_with(std::span<const Label> labels) const {
  std::vector<uint64_t> files;
  files.reserve(labels.size());
  const std::scoped_lock lock(mutex_);
  for (const Label label : labels) {
    const auto source = by_label_.find(label);
    const Chunk* const first = source == by_label_.end() ? nullptr : chunk_at({source->second, 0});
    files.push_back(first == nullptr ? 0 : first->cell->file->id);
  }
  return files;
}

}  // namespace cistern
