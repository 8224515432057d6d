#include "fs/cache/index/chunk_table.hpp"

namespace cistern {
namespace {

constexpr size_t kMostRising = 65'536;

}  // namespace

ChunkTable::ChunkTable(Tiers& tiers, uint64_t capacity) : admission(capacity) {
  for (Tier& tier : tiers) shelves.emplace_back(tier, shelves.size());
}

const CachedChunk* ChunkTable::find(ChunkKey key) const {
  const auto found = chunks_.find(key);
  return found == chunks_.end() ? nullptr : &found->second;
}

CachedChunk* ChunkTable::find(ChunkKey key) {
  return const_cast<CachedChunk*>(std::as_const(*this).find(key));
}

void ChunkTable::add(ChunkKey key, const CachedChunk& chunk) {
  chunks_.emplace(key, chunk);
  if (key.index == 0) by_label_[chunk.origin.label] = key.source;
}

void ChunkTable::remove(Cell& cell) {
  for (const ChunkKey key : cell.keys) {
    const CachedChunk chunk = chunks_.extract(key).mapped();
    if (chunk.usage.heat > 0) admission.note_eviction(hash_of(key), chunk.usage);
    const auto named = by_label_.find(chunk.origin.label);
    if (key.index == 0 && named != by_label_.end() && named->second == key.source) by_label_.erase(named);
  }
  cell.file->shelf.remove(cell);
  ++changes;
}

// For one that is of no use. Nobody can be reading it.
void ChunkTable::forget(ChunkKey key, std::shared_ptr<Cell> cell) {
  Cell& unpinned = *cell;
  cell.reset();
  chunks_.erase(key);
  std::erase(unpinned.keys, key);
  if (unpinned.keys.empty()) remove(unpinned);
}

// Those that give space back only together with `cell`, as all of a file do that the kernel was handed.
std::vector<std::shared_ptr<Cell>> ChunkTable::cells_tied_to(const Cell& cell) const {
  const ChunkFile& file = *cell.file;
  if (!file.handed_out) return {file.shelf.share(cell)};
  std::vector<std::shared_ptr<Cell>> cells;
  const ChunkKey known = cell.keys.front();
  for (uint64_t index = chunk_count(chunks_.at(known).origin.size); index-- > 0;) {
    const CachedChunk* const chunk = find({known.source, index});
    if (chunk != nullptr && chunk->cell->file == cell.file &&
        !Shelf::is_pinned(file.shelf.share(*chunk->cell)))
      cells.push_back(file.shelf.share(*chunk->cell));
  }
  return cells;
}

void ChunkTable::note_hit(ChunkKey key, CachedChunk& chunk) {
  const uint64_t length = chunk_length(chunk.origin.size, key.index);
  if (chunk.usage.last == 0) admission.note_inherited_hit(length);
  admission.note_read(chunk.usage, length);
  if (chunk.cell->file->shelf.tier.level > 0 && rising.size() < kMostRising) rising.insert(key);
}

// Its home and its path may have changed since it came.
void ChunkTable::update(CachedChunk& chunk, const IncomingChunk& arrival) {
  if (chunk.usage.last == 0) admission.note_inherited_hit(arrival.length());
  chunk.usage = {admission.tick(), admission.heat(chunk.usage)};
  if (arrival.use > chunk.cell->use || (arrival.use < chunk.cell->use && chunk.cell->keys.size() == 1))
    chunk.cell->file->shelf.change_use(*chunk.cell, arrival.use);
  if (arrival.key.index == 0 && arrival.origin.label != chunk.origin.label) {
    by_label_.erase(chunk.origin.label);
    by_label_[arrival.origin.label] = arrival.key.source;
  }
  chunk.origin.label = arrival.origin.label;
}

// The fastest that works first. Of equals, the one that has more of the same file, or else the emptiest.
std::vector<Shelf*> ChunkTable::shelves_for(SourceKey source) {
  std::vector<std::tuple<bool, unsigned, bool, double, Shelf*>> ranked;
  for (Shelf& shelf : shelves) {
    const Store& store = shelf.tier.store;
    ranked.emplace_back(shelf.is_failing, shelf.tier.level, !shelf.has_file_of(source),
                        static_cast<double>(store.used()) / static_cast<double>(store.capacity() + 1),
                        &shelf);
  }
  std::ranges::sort(ranked);
  std::vector<Shelf*> in_order;
  in_order.reserve(ranked.size());
  for (const auto& one : ranked) in_order.push_back(std::get<Shelf*>(one));
  return in_order;
}

const CachedChunk* ChunkTable::first_chunk_of(Label label) const {
  const auto source = by_label_.find(label);
  return source == by_label_.end() ? nullptr : find({source->second, 0});
}

}  // namespace cistern
