// How chunks pass from one job to the next. The catalogue may be out of date, and the files may not have
// reached the disk, so a chunk counts only once its checksum has been seen to match.

#include "fs/cache/chunk_index.hpp"

#include "meta/journal/layout.hpp"

namespace cistern {
namespace {

constexpr size_t kPageChunks = 2048;

using ListedCells = std::map<uint64_t, const CataloguePage::Cell*>;  // by offset

bool is_sound(const CataloguePage::Cell& cell) {
  const auto lies_inside = [&](const CataloguePage::Chunk& chunk) {
    return chunk.index() < chunk_count(chunk.source_size()) &&
           chunk.offset() + chunk_length(chunk.source_size(), chunk.index()) <= cell.space() &&
           (cell.in_segment() || cell.offset() == chunk.index() * kChunkSize);
  };
  return !cell.chunks().empty() && cell.space() <= kChunkSize &&
         std::ranges::all_of(cell.chunks(), lies_inside);
}

}  // namespace

void ChunkIndex::inherit(size_t tier, const std::vector<CataloguePage>& catalogue) {
  std::map<std::string, ListedCells> listed;
  for (const CataloguePage& page : catalogue) {
    for (const CataloguePage::Cell& cell : page.cells()) {
      if (is_sound(cell)) listed[ChunkFile::name_of(cell.file(), cell.in_segment())][cell.offset()] = &cell;
    }
  }
  Shelf& shelf = shelves_.at(tier);
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, bytes] : shelf.tier.store.find_files()) {
    if (!ChunkFile::is_name(name)) continue;
    if (!listed.contains(name)) {
      StoredFile(shelf.tier.store, name).take_over(0);
      continue;
    }
    const CataloguePage::Cell& first = *listed.at(name).begin()->second;
    const auto file = std::make_shared<ChunkFile>(
        shelf, first.file(),
        first.in_segment() ? std::nullopt : std::optional(SourceKey{first.chunks(0).source()}));
    file->stored.take_over(0);
    file->handed_out = first.handed_out();
    uint64_t end = 0;
    for (const auto& [offset, cell] : listed.at(name)) {
      if (offset < end || !inherit(file, *cell)) continue;
      if (offset > end) std::ignore = file->stored.clear(end, offset - end);
      end = offset + cell->space();
    }
    if (file->cells > 0) std::ignore = file->stored.clear(end, kLargestFile - end);
  }
}

bool ChunkIndex::inherit(const std::shared_ptr<ChunkFile>& file, const CataloguePage::Cell& listed) {
  if (!file->shelf.tier.store.reserve(listed.space(), Use::kOutdated)) return false;
  const std::shared_ptr<Cell> cell = file->shelf.add({.file = file,
                                                      .offset = listed.offset(),
                                                      .space = listed.space(),
                                                      .use = listed.at_home() ? Use::kHome : Use::kCopy});
  for (const CataloguePage::Chunk& chunk : listed.chunks()) {
    const ChunkKey key{SourceKey{chunk.source()}, chunk.index()};
    if (chunk_at(key) != nullptr) continue;
    cell->keys.push_back(key);
    add(key, {.cell = cell.get(),
              .offset = chunk.offset(),
              .state = Chunk::State::kUnverified,
              .checksum = chunk.checksum(),
              .origin = {chunk.source_size(), Label{chunk.label()}, true}});
  }
  if (cell->keys.empty()) file->shelf.remove(*cell);
  return !cell->keys.empty();
}

// It lets go of the lock between pages, so a cell that moves meanwhile may be left out.
void ChunkIndex::catalogue(size_t tier, const TakePage& take) const {
  for (const Use use : {Use::kHome, Use::kCopy}) {
    for (size_t next = 0;;) {
      Lock lock(mutex_);
      const auto& cells = shelves_.at(tier).cells(use);
      if (next >= cells.size()) break;
      CataloguePage page;
      for (size_t chunks = 0; next < cells.size() && chunks < kPageChunks;
           chunks += cells[next++]->keys.size()) {
        if (CataloguePage::Cell listed = describe(*cells[next]); !listed.chunks().empty())
          *page.add_cells() = std::move(listed);
      }
      lock.unlock();
      take(std::move(page));
    }
  }
}

CataloguePage::Cell ChunkIndex::describe(const Cell& cell) const {
  CataloguePage::Cell listed;
  listed.set_file(cell.file->id);
  listed.set_in_segment(!cell.file->source);
  listed.set_handed_out(cell.file->handed_out);
  listed.set_offset(cell.offset);
  listed.set_space(cell.space);
  listed.set_at_home(cell.use == Use::kHome);
  for (const ChunkKey key : cell.keys) {
    const Chunk& chunk = chunks_.at(key);
    if (!chunk.origin.lasting || chunk.state == Chunk::State::kWriting) continue;
    *listed.add_chunks() = catalogue_entry(key, chunk.origin, chunk.checksum);
    listed.mutable_chunks()->rbegin()->set_offset(chunk.offset);
  }
  return listed;
}

bool ChunkIndex::is_unverified(ChunkKey key) const {
  const std::scoped_lock lock(mutex_);
  const Chunk* const chunk = chunk_at(key);
  return chunk != nullptr && chunk->state == Chunk::State::kUnverified;
}

std::vector<uint64_t> ChunkIndex::chunk_hashes() const {
  std::vector<uint64_t> hashes;
  const std::scoped_lock lock(mutex_);
  hashes.reserve(chunks_.size());
  for (const auto& [key, chunk] : chunks_) hashes.push_back(hash_of(key));
  return hashes;
}

void ChunkIndex::verify(const Arrival& arrival, BufferPool& buffers) {
  Lock lock(mutex_);
  Chunk* const chunk = chunk_at(arrival.key);
  if (chunk == nullptr || chunk->state != Chunk::State::kUnverified) return;
  const Chunk found = *chunk;
  std::shared_ptr<Cell> cell = found.cell->file->shelf.share(*found.cell);
  bool is_intact = false;
  // Some stores number their inodes anew at each mount.
  const bool is_same_file =
      found.origin.size == arrival.origin.size && found.origin.label == arrival.origin.label;
  if (const auto slice = is_same_file ? slice_of(arrival.key, found, lock) : std::nullopt) {
    if (lock.owns_lock()) lock.unlock();
    const auto bytes = load(arrival.key, *slice, buffers);
    is_intact = bytes && chunk_checksum(bytes->view) == found.checksum;
  }
  if (!lock.owns_lock()) lock.lock();
  // Another thread may have been quicker.
  if (std::ranges::count(cell->keys, arrival.key) == 0 || chunk->state != Chunk::State::kUnverified) return;
  if (is_intact) {
    chunk->state = Chunk::State::kReady;
    return update(*chunk, arrival);
  }
  forget(arrival.key, std::move(cell));
}

}  // namespace cistern
