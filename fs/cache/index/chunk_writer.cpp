#include "fs/cache/index/chunk_writer.hpp"

#include "fs/cache/index/chunk_evictor.hpp"

namespace cistern {

bool ChunkWriter::has_free_space_for(const IncomingChunk& arrival) const {
  return std::ranges::any_of(tiers_, [&](const Tier& tier) {
    return tier.store.used() + Shelf::space_for(arrival.origin.size, arrival.length()) <=
           tier.store.limit_for(arrival.use);
  });
}

bool ChunkWriter::has_room_for(const IncomingChunk& arrival) {
  const uint64_t space = Shelf::space_for(arrival.origin.size, arrival.length());
  for (Tier& tier : tiers_) {
    if (!tier.store.reserve(space, arrival.motive.kind == Motive::Kind::kFill ? Use::kCopy : arrival.use))
      continue;
    tier.store.release(space);
    return true;
  }
  const auto table = table_.lock();
  const Claim claim = ChunkEvictor(*table).claim_of(arrival);
  return std::ranges::any_of(table->shelves, [&](Shelf& shelf) {
    return ChunkEvictor(*table).find_victim(shelf, claim) != nullptr;
  });
}

// Returns the shelf on which it has reserved the space.
Shelf* ChunkWriter::make_room(const IncomingChunk& arrival, const std::vector<Shelf*>& shelves) {
  const uint64_t space = Shelf::space_for(arrival.origin.size, arrival.length());
  // For a peer's fill a home gives up copies, or the chunk would be read from the store again; but no
  // checkpoint.
  const bool fills = arrival.motive.kind == Motive::Kind::kFill;
  for (const Use use : {Use::kCopy, fills ? std::min(arrival.use, Use::kDrained) : arrival.use}) {
    for (Shelf* const shelf : shelves) {
      if (shelf->tier.store.reserve(space, use)) return shelf;
    }
  }
  const auto table = table_.lock();
  const Claim claim = ChunkEvictor(*table).claim_of(arrival);
  for (Shelf* const shelf : shelves) {
    while (Cell* const victim = ChunkEvictor(*table).find_victim(*shelf, claim)) {
      ChunkEvictor(*table).discard(*victim);
      if (shelf->tier.store.reserve(space, Use::kOutdated)) return shelf;
    }
  }
  table->admission.note_refusal(space);
  return nullptr;
}

Result<bool> ChunkWriter::store(const IncomingChunk& arrival, const Bytes& bytes) {
  auto table = table_.lock();
  if (table->find(arrival.key) != nullptr) return true;
  const Usage usage = table->admission.usage_of_newcomer(hash_of(arrival.key));
  const std::vector<Shelf*> shelves = table->shelves_for(arrival.key.source);
  for (Shelf* const shelf : shelves) {
    if (auto spot = shelf->squeeze_in(arrival.key, arrival.origin.size, arrival.use))
      return write(arrival, usage, bytes, std::move(*spot), table);
  }
  table.unlock();
  Shelf* const shelf = make_room(arrival, shelves);
  return shelf == nullptr ? false : put(arrival, usage, bytes, *shelf);
}

Result<bool> ChunkWriter::put(const IncomingChunk& arrival, Usage usage, const Bytes& bytes, Shelf& shelf) {
  auto table = table_.lock();
  const bool is_here = table->find(arrival.key) != nullptr;
  auto spot = is_here ? std::nullopt : shelf.squeeze_in(arrival.key, arrival.origin.size, arrival.use);
  if (is_here || spot) shelf.tier.store.release(Shelf::space_for(arrival.origin.size, arrival.length()));
  if (is_here) return true;
  return write(arrival, usage, bytes,
               spot ? std::move(*spot) : shelf.allot(arrival.key, arrival.origin.size, arrival.use), table);
}

Result<bool> ChunkWriter::write(const IncomingChunk& arrival, Usage usage, const Bytes& bytes,
                                Shelf::Spot spot, Locked<ChunkTable>& table) {
  const ChunkKey key = arrival.key;
  Cell& cell = *spot.cell;
  ChunkFile& file = *cell.file;
  table->add(key, {.cell = &cell, .offset = spot.offset, .origin = arrival.origin, .usage = usage});
  table.unlock();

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

  table.relock();
  file.shelf.is_failing = !written;
  if (!written) {
    table->forget(key, std::move(spot.cell));
    return Failure(written.error());
  }
  file.shelf.keep_open(file, *descriptor);
  CachedChunk& chunk = *table->find(key);
  chunk.state = CachedChunk::State::kReady;
  chunk.checksum = sum;
  ++table->changes;
  if (!direct || arrival.motive.is_background() || !table->held.is_unfinished(key)) table->held.drop(key);
  return true;
}

}  // namespace cistern
