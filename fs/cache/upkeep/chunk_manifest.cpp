#include "fs/cache/upkeep/chunk_manifest.hpp"

#include "meta/model/layout.hpp"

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

void ChunkManifest::inherit(size_t tier, const std::vector<CataloguePage>& catalogue) {
  std::map<std::string, ListedCells> listed;
  for (const CataloguePage& page : catalogue) {
    for (const CataloguePage::Cell& cell : page.cells()) {
      if (is_sound(cell)) listed[ChunkFile::name_of(cell.file(), cell.in_segment())][cell.offset()] = &cell;
    }
  }
  const auto table = table_.lock();
  Shelf& shelf = table->shelves.at(tier);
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
      if (offset < end || !inherit(table, file, *cell)) continue;
      if (offset > end) std::ignore = file->stored.clear(end, offset - end);
      end = offset + cell->space();
    }
    if (file->cells > 0) std::ignore = file->stored.clear(end, kLargestFile - end);
  }
}

bool ChunkManifest::inherit(const Locked<ChunkTable>& table, const std::shared_ptr<ChunkFile>& file,
                            const CataloguePage::Cell& listed) {
  if (!file->shelf.tier.store.reserve(listed.space(), Use::kOutdated)) return false;
  const std::shared_ptr<Cell> cell = file->shelf.add({.file = file,
                                                      .offset = listed.offset(),
                                                      .space = listed.space(),
                                                      .use = listed.at_home() ? Use::kHome : Use::kCopy});
  for (const CataloguePage::Chunk& chunk : listed.chunks()) {
    const ChunkKey key{SourceKey{chunk.source()}, chunk.index()};
    if (table->find(key) != nullptr) continue;
    cell->keys.push_back(key);
    table->add(key, {.cell = cell.get(),
                     .offset = chunk.offset(),
                     .state = CachedChunk::State::kUnverified,
                     .checksum = chunk.checksum(),
                     .origin = {chunk.source_size(), Label{chunk.label()}, true}});
  }
  if (cell->keys.empty()) file->shelf.remove(*cell);
  return !cell->keys.empty();
}

// It lets go of the lock between pages, so a cell that moves meanwhile may be left out.
void ChunkManifest::catalogue(size_t tier, const TakePage& take) const {
  for (const Use use : {Use::kHome, Use::kCopy}) {
    for (size_t next = 0;;) {
      auto table = table_.lock();
      const auto& cells = table->shelves.at(tier).cells(use);
      if (next >= cells.size()) break;
      CataloguePage page;
      for (size_t chunks = 0; next < cells.size() && chunks < kPageChunks;
           chunks += cells[next++]->keys.size()) {
        if (CataloguePage::Cell listed = describe(table, *cells[next]); !listed.chunks().empty())
          *page.add_cells() = std::move(listed);
      }
      table.unlock();
      take(std::move(page));
    }
  }
}

CataloguePage::Cell ChunkManifest::describe(const Locked<ChunkTable>& table, const Cell& cell) {
  CataloguePage::Cell listed;
  listed.set_file(cell.file->id);
  listed.set_in_segment(!cell.file->source);
  listed.set_handed_out(cell.file->handed_out);
  listed.set_offset(cell.offset);
  listed.set_space(cell.space);
  listed.set_at_home(cell.use == Use::kHome);
  for (const ChunkKey key : cell.keys) {
    const CachedChunk& chunk = table->all().at(key);
    if (!chunk.origin.lasting || chunk.state == CachedChunk::State::kWriting) continue;
    *listed.add_chunks() = catalogue_entry(key, chunk.origin, chunk.checksum);
    listed.mutable_chunks()->rbegin()->set_offset(chunk.offset);
  }
  return listed;
}

}  // namespace cistern
