#include "fs/cache/index/chunk_writer.hpp"

#include "fs/cache/index/chunk_evictor.hpp"

namespace cistern::fs {

bool ChunkWriter::has_free_space_for(const IncomingChunk& incoming) const {
  return std::ranges::any_of(tiers_, [&](const Tier& tier) {
    return tier.local_disk.used() + TierAllocator::space_for(incoming.origin.size, incoming.length()) <=
           tier.local_disk.limit_for(incoming.use);
  });
}

bool ChunkWriter::has_room_for(const IncomingChunk& incoming) {
  const uint64_t space = TierAllocator::space_for(incoming.origin.size, incoming.length());
  for (Tier& tier : tiers_) {
    if (!tier.local_disk.reserve(
            space, incoming.reason.kind == FetchReason::Kind::kFill ? EvictionClass::kCopy : incoming.use))
      continue;
    tier.local_disk.release(space);
    return true;
  }
  const auto table = table_.lock();
  const AdmissionRequest request = ChunkEvictor(*table).request_of(incoming);
  return std::ranges::any_of(table->allocators, [&](TierAllocator& allocator) {
    return ChunkEvictor(*table).find_victim(allocator, request) != nullptr;
  });
}

// Returns the tier on which it has reserved the space.
TierAllocator* ChunkWriter::make_room(const IncomingChunk& incoming,
                                      const std::vector<TierAllocator*>& allocators) {
  const uint64_t space = TierAllocator::space_for(incoming.origin.size, incoming.length());
  // For a peer's fill a home gives up copies, or the chunk would be read from the store again; but no
  // checkpoint.
  const bool fills = incoming.reason.kind == FetchReason::Kind::kFill;
  for (const EvictionClass use :
       {EvictionClass::kCopy, fills ? std::min(incoming.use, EvictionClass::kDrained) : incoming.use}) {
    for (TierAllocator* const allocator : allocators) {
      if (allocator->tier.local_disk.reserve(space, use)) return allocator;
    }
  }
  auto table = table_.lock();
  const AdmissionRequest request = ChunkEvictor(*table).request_of(incoming);
  for (TierAllocator* const allocator : allocators) {
    while (ChunkSlot* const victim = ChunkEvictor(*table).find_victim(*allocator, request)) {
      ChunkEvictor(*table).discard(*victim);
      table.unlock();
      if (allocator->tier.local_disk.reserve(space, EvictionClass::kOutdated)) return allocator;
      table.relock();
    }
  }
  table->admission.note_refusal(space);
  return nullptr;
}

Result<bool> ChunkWriter::write(const IncomingChunk& incoming, const Bytes& bytes) {
  auto table = table_.lock();
  if (table->find(incoming.key) != nullptr) return true;
  const Usage usage = table->admission.usage_of_newcomer(hash_of(incoming.key));
  const std::vector<TierAllocator*> allocators = table->allocators_for(incoming.key.source);
  for (TierAllocator* const allocator : allocators) {
    if (auto position = allocator->squeeze_in(incoming.key, incoming.origin.size, incoming.use))
      return write(incoming, usage, bytes, std::move(*position), table);
  }
  table.unlock();
  TierAllocator* const allocator = make_room(incoming, allocators);
  return allocator == nullptr ? false : put(incoming, usage, bytes, *allocator);
}

Result<bool> ChunkWriter::put(const IncomingChunk& incoming, Usage usage, const Bytes& bytes,
                              TierAllocator& allocator) {
  auto table = table_.lock();
  const bool is_here = table->find(incoming.key) != nullptr;
  auto position =
      is_here ? std::nullopt : allocator.squeeze_in(incoming.key, incoming.origin.size, incoming.use);
  if (is_here || position)
    allocator.tier.local_disk.release(TierAllocator::space_for(incoming.origin.size, incoming.length()));
  if (is_here) return true;
  return write(
      incoming, usage, bytes,
      position ? std::move(*position) : allocator.allot(incoming.key, incoming.origin.size, incoming.use),
      table);
}

Result<bool> ChunkWriter::write(const IncomingChunk& incoming, Usage usage, const Bytes& bytes,
                                TierAllocator::SlotRef position, Locked<ChunkTable>& table) {
  const ChunkKey key = incoming.key;
  ChunkSlot& slot = *position.slot;
  ChunkFile& file = *slot.file;
  table->add(key, {.slot = &slot, .offset = position.offset, .origin = incoming.origin, .usage = usage});
  table.unlock();

  file.allocator.tier.bind_thread();
  const uint64_t sum = chunk_checksum(bytes.view);
  // An earlier chunk at this place may have yet to be punched out.
  if (file.source) file.local.disk().deleter().await(file.local.name());
  const auto descriptor = file.local.open();
  const uint64_t offset = slot.offset + position.offset;
  const bool hole = bytes.view.find_first_not_of('\0') == std::string_view::npos;
  // A copy's reader is served from memory, while other peers soon come for a home's chunk.
  const bool is_bulk_copy = incoming.use == EvictionClass::kCopy && bytes.size() == kChunkSize;
  const bool direct = descriptor && file.source && (hole || is_bulk_copy) &&
                      ::ftruncate((*descriptor)->get(), static_cast<off_t>(incoming.origin.size)) == 0 &&
                      (hole ? file.local.clear(offset, slot.space).has_value()
                            : file.local.write_directly(bytes.view, offset));
  Result<> written = descriptor ? Result<>{} : Failure(descriptor.error());
  if (written && !direct) written = (*descriptor)->write_at(bytes.view, offset);
  if (!written && is_out_of_space(written.error())) file.allocator.tier.local_disk.note_full_disk();
  if (written && incoming.origin.lasting && file.allocator.locations)
    file.allocator.locations->put(ChunkLocations::key_of(key, incoming.origin),
                                  {file.id, !file.source, offset, sum});

  table.relock();
  file.allocator.is_failing = !written;
  if (!written) {
    table->forget(key, std::move(position.slot));
    return Failure(written.error());
  }
  file.allocator.keep_open(file, *descriptor);
  CachedChunk& chunk = *table->find(key);
  chunk.state = CachedChunk::State::kReady;
  chunk.checksum = sum;
  ++table->changes;
  if (!direct || incoming.reason.is_background() || !table->held.is_unfinished(key)) table->held.drop(key);
  return true;
}

}  // namespace cistern::fs
