// On which tier a chunk goes, and what makes room for it.

#include "fs/cache/chunk_index.hpp"

namespace cistern {
namespace {

// Finding the very weakest would take an order that every read changes.
constexpr size_t kSamples = 32;
// For what the user has asked for.
constexpr size_t kThoroughSamples = 512;
constexpr size_t kTriesForASample = 32;

}  // namespace

Claim ChunkIndex::claim_of(const Arrival& arrival) const {
  const Label label = arrival.origin.label;
  return {{arrival.use, admission_.usage_of_newcomer(hash_of(arrival.key)), plan_.need(label)},
          arrival.motive,
          plan_.later_need(label),
          plan_spares_before_};
}

Standing ChunkIndex::standing_of(const Cell& cell) const {
  Standing best{cell.use};
  for (const ChunkKey key : cell.keys) {
    const Chunk& chunk = chunks_.at(key);
    best.usage = {std::max(best.usage.last, chunk.usage.last), std::max(best.usage.heat, chunk.usage.heat)};
    best.need = std::max(best.need, plan_.need(chunk.origin.label));
  }
  return best;
}

bool ChunkIndex::is_in_use(const std::shared_ptr<Cell>& cell) {
  return Shelf::is_pinned(cell) || (cell->file->handed_out && cell->file->stored.is_open());
}

// Null if all that it tries are in use.
Cell* ChunkIndex::find_weakest(Shelf& shelf, Use use, size_t samples, uint64_t stale_before) {
  Cell* weakest = nullptr;
  Admission::Worth least;
  size_t seen = 0;
  for (size_t left = std::min(shelf.cells(use).size(), kTriesForASample * samples);
       left > 0 && seen < samples; --left) {
    const std::shared_ptr<Cell>& cell = shelf.next_sample(use);
    if (is_in_use(cell)) continue;
    seen += 1 + cell->keys.size() / 8;
    const Admission::Worth worth = admission_.worth(standing_of(*cell), stale_before);
    if (weakest != nullptr && worth >= least) continue;
    weakest = cell.get();
    least = worth;
  }
  return weakest;
}

Cell* ChunkIndex::find_victim(Shelf& shelf, const Claim& claim) {
  const bool is_asked_for = claim.motive.kind == Motive::Kind::kWarm || claim.need > 0;
  for (const Use use : {Use::kCopy, Use::kHome}) {
    const auto is_unplanned_victim = [&](const Cell* cell) {
      return cell != nullptr && standing_of(*cell).need == 0 &&
             admission_.displaces(claim, standing_of(*cell));
    };
    Cell* weakest = find_weakest(shelf, use, kSamples, claim.motive.since);
    if (is_asked_for && !is_unplanned_victim(weakest))
      weakest = find_weakest(shelf, use, kThoroughSamples, claim.motive.since);
    if (weakest != nullptr && admission_.displaces(claim, standing_of(*weakest))) return weakest;
  }
  return nullptr;
}

void ChunkIndex::discard(Cell& cell) {
  for (const std::shared_ptr<Cell>& tied : cells_tied_to(cell)) remove(*tied);
}

bool ChunkIndex::evict(Shelf& shelf, Use use) {
  const std::scoped_lock lock(mutex_);
  Cell* const weakest = find_weakest(shelf, use, kSamples);
  if (weakest != nullptr) discard(*weakest);
  return weakest != nullptr;
}

// The fastest that works first. Of equals, the one that has more of the same file, or else the emptiest.
std::vector<Shelf*> ChunkIndex::shelves_for(SourceKey source) {
  std::vector<std::tuple<bool, unsigned, bool, double, Shelf*>> ranked;
  for (Shelf& shelf : shelves_) {
    const Store& store = shelf.tier.store;
    ranked.emplace_back(shelf.is_failing, shelf.tier.level, !shelf.has_file_of(source),
                        static_cast<double>(store.used()) / static_cast<double>(store.capacity() + 1),
                        &shelf);
  }
  std::ranges::sort(ranked);
  std::vector<Shelf*> shelves;
  shelves.reserve(ranked.size());
  for (const auto& one : ranked) shelves.push_back(std::get<Shelf*>(one));
  return shelves;
}

bool ChunkIndex::has_free_space_for(const Arrival& arrival) const {
  return std::ranges::any_of(shelves_, [&](const Shelf& shelf) {
    return shelf.tier.store.used() + Shelf::space_for(arrival.origin.size, arrival.length()) <=
           shelf.tier.store.limit_for(arrival.use);
  });
}

bool ChunkIndex::has_room_for(const Arrival& arrival) {
  const uint64_t space = Shelf::space_for(arrival.origin.size, arrival.length());
  for (Shelf& shelf : shelves_) {
    if (!shelf.tier.store.reserve(space,
                                  arrival.motive.kind == Motive::Kind::kFill ? Use::kCopy : arrival.use))
      continue;
    shelf.tier.store.release(space);
    return true;
  }
  const std::scoped_lock lock(mutex_);
  const Claim claim = claim_of(arrival);
  return std::ranges::any_of(shelves_, [&](Shelf& shelf) { return find_victim(shelf, claim) != nullptr; });
}

// Returns the shelf on which it has reserved the space.
Shelf* ChunkIndex::make_room(const Arrival& arrival, const std::vector<Shelf*>& shelves) {
  const uint64_t space = Shelf::space_for(arrival.origin.size, arrival.length());
  // For a peer's fill a home gives up copies, or the chunk would be read from the store again; but no
  // checkpoint.
  const bool fills = arrival.motive.kind == Motive::Kind::kFill;
  for (const Use use : {Use::kCopy, fills ? std::min(arrival.use, Use::kDrained) : arrival.use}) {
    for (Shelf* const shelf : shelves) {
      if (shelf->tier.store.reserve(space, use)) return shelf;
    }
  }
  const std::scoped_lock lock(mutex_);
  const Claim claim = claim_of(arrival);
  for (Shelf* const shelf : shelves) {
    while (Cell* const victim = find_victim(*shelf, claim)) {
      discard(*victim);
      if (shelf->tier.store.reserve(space, Use::kOutdated)) return shelf;
    }
  }
  admission_.note_refusal(space);
  return nullptr;
}

Result<bool> ChunkIndex::store(const Arrival& arrival, const Bytes& bytes) {
  Lock lock(mutex_);
  if (chunk_at(arrival.key) != nullptr) return true;
  const Usage usage = admission_.usage_of_newcomer(hash_of(arrival.key));
  const std::vector<Shelf*> shelves = shelves_for(arrival.key.source);
  for (Shelf* const shelf : shelves) {
    if (auto spot = shelf->squeeze_in(arrival.key, arrival.origin.size, arrival.use))
      return write(arrival, usage, bytes, std::move(*spot), lock);
  }
  lock.unlock();
  Shelf* const shelf = make_room(arrival, shelves);
  return shelf == nullptr ? false : put(arrival, usage, bytes, *shelf);
}

// Its space has been reserved.
Result<bool> ChunkIndex::put(const Arrival& arrival, Usage usage, const Bytes& bytes, Shelf& shelf) {
  Lock lock(mutex_);
  const bool is_here = chunk_at(arrival.key) != nullptr;
  auto spot = is_here ? std::nullopt : shelf.squeeze_in(arrival.key, arrival.origin.size, arrival.use);
  if (is_here || spot) shelf.tier.store.release(Shelf::space_for(arrival.origin.size, arrival.length()));
  if (is_here) return true;
  return write(arrival, usage, bytes,
               spot ? std::move(*spot) : shelf.allot(arrival.key, arrival.origin.size, arrival.use), lock);
}

Result<bool> ChunkIndex::write(const Arrival& arrival, Usage usage, const Bytes& bytes, Shelf::Spot spot,
                               Lock& lock) {
  const ChunkKey key = arrival.key;
  Cell& cell = *spot.cell;
  ChunkFile& file = *cell.file;
  add(key, {.cell = &cell, .offset = spot.offset, .origin = arrival.origin, .usage = usage});
  lock.unlock();

  file.shelf.tier.approach();
  const uint64_t sum = chunk_checksum(bytes.view);
  const auto descriptor = file.stored.open();
  const uint64_t offset = cell.offset + spot.offset;
  const bool hole = bytes.view.find_first_not_of('\0') == std::string_view::npos;
  // A copy's reader is served from memory, while other peers soon come for a home's chunk.
  const bool is_bulk_copy = arrival.use == Use::kCopy && bytes.size() == kChunkSize;
  const bool direct = descriptor && file.source && (hole || is_bulk_copy) &&
                      ::ftruncate((*descriptor)->get(), static_cast<off_t>(arrival.origin.size)) == 0 &&
                      (hole ? file.stored.clear(offset, cell.space).has_value()
                            : file.stored.write_directly(bytes.view, offset));
  Result<> written = descriptor ? Result<>{} : Failure(descriptor.error());
  if (written && !direct) written = (*descriptor)->write_at(bytes.view, offset);
  if (!written && is_out_of_space(written.error())) file.shelf.tier.store.note_full_disk();

  lock.lock();
  file.shelf.is_failing = !written;
  if (!written) {
    forget(key, std::move(spot.cell));
    return Failure(written.error());
  }
  file.shelf.keep_open(file, *descriptor);
  Chunk& chunk = chunks_.at(key);
  chunk.state = Chunk::State::kReady;
  chunk.checksum = sum;
  ++changes_;
  if (!direct || arrival.motive.is_background() || !held_.is_unfinished(key)) held_.drop(key);
  return true;
}

}  // namespace cistern
