#include "fs/cache/upkeep/tier_migrator.hpp"

#include "fs/cache/index/chunk_evictor.hpp"

namespace cistern {
namespace {

constexpr size_t kPromotionsAtOnce = 64;
constexpr size_t kRivals = 32;
// They pass through memory.
constexpr size_t kMostRisers = 64;

}  // namespace

// Takes a cell's chunks off their tier, unless they are being read. Meanwhile they are served from memory.
std::vector<TierMigrator::Traveller> TierMigrator::take_off(std::shared_ptr<Cell> cell, BufferPool& buffers) {
  Shelf& shelf = cell->file->shelf;
  shelf.tier.approach();
  std::vector<Traveller> travellers;
  auto table = table_.lock();
  for (size_t next = 0; next < cell->keys.size(); ++next) {
    const ChunkKey key = cell->keys[next];
    const CachedChunk chunk = table->all().at(key);
    if (chunk.state == CachedChunk::State::kWriting) return {};
    const IncomingChunk arrival{key, chunk.origin, cell->use, {Motive::Kind::kFill}};
    table.unlock();
    // Not a mapping, which the move would turn to zeros.
    const Space space = buffers.take(arrival.length());
    const auto file = cell->file->stored.open();
    if (!file || (*file)->read_at(space.span, cell->offset + chunk.offset).value_or(0) != space.span.size())
      return {};
    const Bytes bytes = space.first(space.span.size());
    if (chunk_checksum(bytes.view) == chunk.checksum) travellers.push_back({arrival, chunk.usage, bytes});
    table.relock();
  }
  if (cell->keys.empty()) return {};
  Cell& unpinned = *cell;
  cell.reset();
  if (Shelf::is_pinned(shelf.share(unpinned))) return {};
  for (const Traveller& one : travellers) table->held.put(one.arrival.key, one.bytes, false);
  table->remove(unpinned);
  return travellers;
}

// On the fastest tier from `level` on that has room. If none has, it is lost to the cache.
void TierMigrator::settle(const Traveller& traveller, unsigned level) {
  const IncomingChunk& arrival = traveller.arrival;
  auto table = table_.lock();
  for (Shelf* const shelf : table->shelves_for(arrival.key.source)) {
    if (table->find(arrival.key) != nullptr) return;
    if (shelf->tier.level < level) continue;
    if (auto spot = shelf->squeeze_in(arrival.key, arrival.origin.size, arrival.use)) {
      std::ignore = ChunkWriter::write(arrival, traveller.usage, traveller.bytes, std::move(*spot), table);
      return;
    }
    if (!shelf->tier.store.reserve(Shelf::space_for(arrival.origin.size, arrival.length()), Use::kOutdated))
      continue;
    table.unlock();
    std::ignore = writer_.put(arrival, traveller.usage, traveller.bytes, *shelf);
    return;
  }
}

// The cells that would have to leave a faster tier for `riser`. Empty if it should stay where it is.
std::optional<std::vector<std::shared_ptr<Cell>>> TierMigrator::find_rivals(const Locked<ChunkTable>& table,
                                                                            const Cell& riser,
                                                                            uint64_t space) {
  const Usage usage = ChunkEvictor(*table).standing_of(riser).usage;
  for (Shelf* const shelf : table->shelves_for(riser.keys.front().source)) {
    if (shelf->is_failing || shelf->tier.level >= riser.file->shelf.tier.level) break;
    const Store& store = shelf->tier.store;
    uint64_t room = store.capacity() - std::min(store.capacity(), store.used());
    std::vector<std::shared_ptr<Cell>> rivals;
    for (const Use use : {Use::kCopy, Use::kHome}) {
      while (room < space) {
        Cell* const rival = ChunkEvictor(*table).find_weakest(*shelf, use, kRivals);
        if (rival == nullptr ||
            !table->admission.is_hotter(usage, ChunkEvictor(*table).standing_of(*rival).usage))
          break;
        for (std::shared_ptr<Cell>& tied : table->cells_tied_to(*rival)) {
          room += tied->space;
          rivals.push_back(std::move(tied));
        }
      }
    }
    if (room >= space) return rivals;
  }
  return std::nullopt;
}

void TierMigrator::promote(ChunkKey key, BufferPool& buffers) {
  auto table = table_.lock();
  const CachedChunk* const chunk = table->find(key);
  if (chunk == nullptr || ChunkEvictor::is_in_use(chunk->cell->file->shelf.share(*chunk->cell))) return;
  const ChunkFile& file = *chunk->cell->file;
  if (file.handed_out && file.cells > kMostRisers) return;
  const unsigned level = file.shelf.tier.level;
  auto cells = table->cells_tied_to(*chunk->cell);
  uint64_t space = 0;
  for (const auto& cell : cells) space += cell->space;
  auto rivals = find_rivals(table, *chunk->cell, space);
  if (!rivals) return;
  table.unlock();

  std::vector<Traveller> risers;
  for (std::shared_ptr<Cell>& cell : cells)
    std::ranges::move(take_off(std::move(cell), buffers), std::back_inserter(risers));
  if (risers.empty()) return;
  for (std::shared_ptr<Cell>& rival : *rivals) {
    for (const Traveller& traveller : take_off(std::move(rival), buffers)) settle(traveller, level);
  }
  for (const Traveller& traveller : risers) settle(traveller, 0);
}

bool TierMigrator::promote(BufferPool& buffers) {
  for (size_t count = 0; count < kPromotionsAtOnce; ++count) {
    auto table = table_.lock();
    if (table->rising.empty()) return false;
    const ChunkKey key = table->rising.extract(table->rising.begin()).value();
    table.unlock();
    promote(key, buffers);
  }
  return true;
}

}  // namespace cistern
