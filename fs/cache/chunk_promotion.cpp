// How the fastest tier comes to hold what is read most.

#include "fs/cache/chunk_index.hpp"

namespace cistern {
namespace {

constexpr size_t kPromotionsAtOnce = 64;
constexpr size_t kRivals = 32;
// They pass through memory.
constexpr size_t kMostRisers = 64;

}  // namespace

// Takes a cell's chunks off their tier, unless they are being read. Meanwhile they are served from memory.
std::vector<ChunkIndex::Traveller> ChunkIndex::take_off(std::shared_ptr<Cell> cell, BufferPool& buffers) {
  Shelf& shelf = cell->file->shelf;
  shelf.tier.approach();
  std::vector<Traveller> travellers;
  Lock lock(mutex_);
  for (size_t next = 0; next < cell->keys.size(); ++next) {
    const ChunkKey key = cell->keys[next];
    const Chunk chunk = chunks_.at(key);
    if (chunk.state == Chunk::State::kWriting) return {};
    const Arrival arrival{key, chunk.origin, cell->use, {Motive::Kind::kFill}};
    lock.unlock();
    // Not a mapping, which the move would turn to zeros.
    const Space space = buffers.take(arrival.length());
    const auto file = cell->file->stored.open();
    if (!file || (*file)->read_at(space.span, cell->offset + chunk.offset).value_or(0) != space.span.size())
      return {};
    const Bytes bytes = space.first(space.span.size());
    if (chunk_checksum(bytes.view) == chunk.checksum) travellers.push_back({arrival, chunk.usage, bytes});
    lock.lock();
  }
  if (cell->keys.empty()) return {};
  Cell& unpinned = *cell;
  cell.reset();
  if (Shelf::is_pinned(shelf.share(unpinned))) return {};
  for (const Traveller& one : travellers) held_.put(one.arrival.key, one.bytes, false);
  remove(unpinned);
  return travellers;
}

// On the fastest tier from `level` on that has room. If none has, it is lost to the cache.
void ChunkIndex::settle(const Traveller& traveller, unsigned level) {
  const Arrival& arrival = traveller.arrival;
  Lock lock(mutex_);
  for (Shelf* const shelf : shelves_for(arrival.key.source)) {
    if (chunk_at(arrival.key) != nullptr) return;
    if (shelf->tier.level < level) continue;
    if (auto spot = shelf->squeeze_in(arrival.key, arrival.origin.size, arrival.use)) {
      std::ignore = write(arrival, traveller.usage, traveller.bytes, std::move(*spot), lock);
      return;
    }
    if (!shelf->tier.store.reserve(Shelf::space_for(arrival.origin.size, arrival.length()), Use::kOutdated))
      continue;
    lock.unlock();
    std::ignore = put(arrival, traveller.usage, traveller.bytes, *shelf);
    return;
  }
}

// The cells that would have to leave a faster tier for `riser`. Empty if it should stay where it is.
std::optional<std::vector<std::shared_ptr<Cell>>> ChunkIndex::find_rivals(const Cell& riser, uint64_t space) {
  const Usage usage = standing_of(riser).usage;
  for (Shelf* const shelf : shelves_for(riser.keys.front().source)) {
    if (shelf->is_failing || shelf->tier.level >= riser.file->shelf.tier.level) break;
    const Store& store = shelf->tier.store;
    uint64_t room = store.capacity() - std::min(store.capacity(), store.used());
    std::vector<std::shared_ptr<Cell>> rivals;
    for (const Use use : {Use::kCopy, Use::kHome}) {
      while (room < space) {
        Cell* const rival = find_weakest(*shelf, use, kRivals);
        if (rival == nullptr || !admission_.is_hotter(usage, standing_of(*rival).usage)) break;
        for (std::shared_ptr<Cell>& tied : cells_tied_to(*rival)) {
          room += tied->space;
          rivals.push_back(std::move(tied));
        }
      }
    }
    if (room >= space) return rivals;
  }
  return std::nullopt;
}

void ChunkIndex::promote(ChunkKey key, BufferPool& buffers) {
  Lock lock(mutex_);
  const Chunk* const chunk = chunk_at(key);
  if (chunk == nullptr || is_in_use(chunk->cell->file->shelf.share(*chunk->cell))) return;
  const ChunkFile& file = *chunk->cell->file;
  if (file.handed_out && file.cells > kMostRisers) return;
  const unsigned level = file.shelf.tier.level;
  auto cells = cells_tied_to(*chunk->cell);
  uint64_t space = 0;
  for (const auto& cell : cells) space += cell->space;
  auto rivals = find_rivals(*chunk->cell, space);
  if (!rivals) return;
  lock.unlock();

  std::vector<Traveller> risers;
  for (std::shared_ptr<Cell>& cell : cells)
    std::ranges::move(take_off(std::move(cell), buffers), std::back_inserter(risers));
  if (risers.empty()) return;
  for (std::shared_ptr<Cell>& rival : *rivals) {
    for (const Traveller& traveller : take_off(std::move(rival), buffers)) settle(traveller, level);
  }
  for (const Traveller& traveller : risers) settle(traveller, 0);
}

bool ChunkIndex::promote(BufferPool& buffers) {
  for (size_t count = 0; count < kPromotionsAtOnce; ++count) {
    Lock lock(mutex_);
    if (rising_.empty()) return false;
    const ChunkKey key = rising_.extract(rising_.begin()).value();
    lock.unlock();
    promote(key, buffers);
  }
  return true;
}

}  // namespace cistern
