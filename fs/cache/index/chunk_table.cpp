#include "fs/cache/index/chunk_table.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kMaxRising = 65'536;

}  // namespace

ChunkTable::ChunkTable(Tiers& tiers, uint64_t capacity, uint64_t memory) : held(memory), admission(capacity) {
  for (Tier& tier : tiers) allocators.emplace_back(tier, allocators.size());
}

const CachedChunk* ChunkTable::find(ChunkKey key) const {
  const auto found = chunks_.find(key);
  return found == chunks_.end() ? nullptr : &found->second;
}

CachedChunk* ChunkTable::find(ChunkKey key) {
  return const_cast<CachedChunk*>(std::as_const(*this).find(key));
}

void ChunkTable::add(ChunkKey key, const CachedChunk& chunk) {
  const CachedChunk& added = chunks_.emplace(key, chunk).first->second;
  if (key.index == 0) index_path(added);
}

void ChunkTable::index_path(const CachedChunk& first) {
  by_path_.erase(&first);
  by_path_.insert(&first);
}

void ChunkTable::unindex_path(const CachedChunk& chunk) {
  if (const auto named = by_path_.find(&chunk); named != by_path_.end() && *named == &chunk)
    by_path_.erase(named);
}

void ChunkTable::remove(ChunkSlot& slot) {
  for (const ChunkKey key : slot.keys) {
    const auto removed = chunks_.extract(key);
    const CachedChunk& chunk = removed.mapped();
    if (chunk.usage.heat > 0) admission.note_eviction(hash_of(key), chunk.usage);
    unindex_path(chunk);
  }
  slot.file->allocator.remove(slot);
  ++changes;
}

// For one that is of no use. Nobody can be reading it.
void ChunkTable::forget(ChunkKey key, std::shared_ptr<ChunkSlot> slot) {
  ChunkSlot& unpinned = *slot;
  slot.reset();
  if (const auto forgotten = chunks_.extract(key)) unindex_path(forgotten.mapped());
  std::erase(unpinned.keys, key);
  if (unpinned.keys.empty()) remove(unpinned);
}

// Those that give space back only together with `slot`, as all of a file do that the kernel was handed.
std::vector<std::shared_ptr<ChunkSlot>> ChunkTable::slots_tied_to(const ChunkSlot& slot) const {
  const ChunkFile& file = *slot.file;
  if (!file.handed_out) return {file.allocator.share(slot)};
  std::vector<std::shared_ptr<ChunkSlot>> slots;
  const ChunkKey known = slot.keys.front();
  for (uint64_t index = chunk_count(chunks_.at(known).origin.size); index-- > 0;) {
    const CachedChunk* const chunk = find({known.source, index});
    if (chunk != nullptr && chunk->slot->file == slot.file &&
        !TierAllocator::is_pinned(file.allocator.share(*chunk->slot)))
      slots.push_back(file.allocator.share(*chunk->slot));
  }
  return slots;
}

void ChunkTable::note_hit(ChunkKey key, CachedChunk& chunk) {
  const uint64_t length = chunk_length(chunk.origin.size, key.index);
  if (chunk.usage.last == 0) admission.note_inherited_hit(length);
  admission.note_read(chunk.usage, length);
  if (chunk.slot->file->allocator.tier.level > 0 && rising.size() < kMaxRising) rising.insert(key);
}

// Its home and its path may have changed since it came.
void ChunkTable::update(CachedChunk& chunk, const IncomingChunk& incoming) {
  if (chunk.usage.last == 0) admission.note_inherited_hit(incoming.length());
  chunk.usage = {admission.tick(), admission.heat(chunk.usage)};
  if (incoming.use > chunk.slot->use || (incoming.use < chunk.slot->use && chunk.slot->keys.size() == 1))
    chunk.slot->file->allocator.change_use(*chunk.slot, incoming.use);
  if (incoming.origin.path_hash == chunk.origin.path_hash) return;
  unindex_path(chunk);
  chunk.origin.path_hash = incoming.origin.path_hash;
  if (incoming.key.index == 0) index_path(chunk);
}

// The fastest that works first. Of equals, the one that has more of the same file, or else the emptiest.
std::vector<TierAllocator*> ChunkTable::allocators_for(SourceKey source) {
  std::vector<std::tuple<bool, unsigned, bool, double, TierAllocator*>> ranked;
  for (TierAllocator& allocator : allocators) {
    const LocalDisk& local_disk = allocator.tier.local_disk;
    ranked.emplace_back(
        allocator.is_failing, allocator.tier.level, !allocator.has_file_of(source),
        static_cast<double>(local_disk.used()) / static_cast<double>(local_disk.capacity() + 1), &allocator);
  }
  std::ranges::sort(ranked);
  std::vector<TierAllocator*> in_order;
  in_order.reserve(ranked.size());
  for (const auto& one : ranked) in_order.push_back(std::get<TierAllocator*>(one));
  return in_order;
}

const CachedChunk* ChunkTable::first_chunk_of(PathHash path_hash) const {
  const auto first = by_path_.find(path_hash);
  return first == by_path_.end() ? nullptr : *first;
}

}  // namespace cistern::fs
