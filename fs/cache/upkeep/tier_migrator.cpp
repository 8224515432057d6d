#include "fs/cache/upkeep/tier_migrator.hpp"

#include "fs/cache/index/chunk_evictor.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kPromotionsAtOnce = 64;
constexpr size_t kRivals = 32;
// They pass through memory.
constexpr size_t kMaxRisers = 64;

}  // namespace

// Takes a slot's chunks off their tier, unless they are being read. Meanwhile they are served from memory.
std::vector<TierMigrator::MigratingChunk> TierMigrator::take_off(std::shared_ptr<ChunkSlot> slot,
                                                                 BufferPool& buffers) {
  TierAllocator& allocator = slot->file->allocator;
  allocator.tier.bind_thread();
  std::vector<MigratingChunk> migrants;
  auto table = table_.lock();
  for (size_t next = 0; next < slot->keys.size(); ++next) {
    const ChunkKey key = slot->keys[next];
    const CachedChunk chunk = table->all().at(key);
    if (chunk.state == CachedChunk::State::kWriting) return {};
    const IncomingChunk incoming{key, chunk.origin, slot->use, {FetchReason::Kind::kFill}};
    table.unlock();
    // Not a mapping, which the move would turn to zeros.
    const MutableBuffer space = buffers.take(incoming.length());
    const auto file = slot->file->local.open();
    if (!file || (*file)->read_at(space.span, slot->offset + chunk.offset).value_or(0) != space.span.size())
      return {};
    const Bytes bytes = space.first(space.span.size());
    if (chunk_checksum(bytes.view) == chunk.checksum) migrants.push_back({incoming, chunk.usage, bytes});
    table.relock();
  }
  if (slot->keys.empty()) return {};
  ChunkSlot& unpinned = *slot;
  slot.reset();
  if (TierAllocator::is_pinned(allocator.share(unpinned))) return {};
  for (const MigratingChunk& one : migrants) table->held.put(one.incoming.key, one.bytes, false);
  table->remove(unpinned);
  table.unlock();
  allocator.tier.local_disk.deleter().run();
  return migrants;
}

// On the fastest tier from `level` on that has room. If none has, it is lost to the cache.
void TierMigrator::settle(const MigratingChunk& migrant, unsigned level) {
  const IncomingChunk& incoming = migrant.incoming;
  auto table = table_.lock();
  for (TierAllocator* const allocator : table->allocators_for(incoming.key.source)) {
    if (table->find(incoming.key) != nullptr) return;
    if (allocator->tier.level < level) continue;
    if (auto position = allocator->squeeze_in(incoming.key, incoming.origin.size, incoming.use)) {
      std::ignore = ChunkWriter::write(incoming, migrant.usage, migrant.bytes, std::move(*position), table);
      return;
    }
    if (!allocator->tier.local_disk.try_reserve(
            TierAllocator::space_for(incoming.origin.size, incoming.length())))
      continue;
    table.unlock();
    std::ignore = writer_.put(incoming, migrant.usage, migrant.bytes, *allocator);
    return;
  }
}

// The slots that would have to leave a faster tier for `riser`. Empty if it should stay where it is.
std::optional<std::vector<std::shared_ptr<ChunkSlot>>> TierMigrator::find_rivals(
    const Locked<ChunkTable>& table, const ChunkSlot& riser, uint64_t space) {
  const Usage usage = ChunkEvictor(*table).score_of(riser).usage;
  for (TierAllocator* const allocator : table->allocators_for(riser.keys.front().source)) {
    if (allocator->is_failing || allocator->tier.level >= riser.file->allocator.tier.level) break;
    const LocalDisk& local_disk = allocator->tier.local_disk;
    uint64_t room = local_disk.capacity() - std::min(local_disk.capacity(), local_disk.used());
    std::vector<std::shared_ptr<ChunkSlot>> rivals;
    for (const EvictionClass use : {EvictionClass::kCopy, EvictionClass::kHome}) {
      while (room < space) {
        ChunkSlot* const rival = ChunkEvictor(*table).find_weakest(*allocator, use, kRivals);
        if (rival == nullptr ||
            !table->admission.is_hotter(usage, ChunkEvictor(*table).score_of(*rival).usage))
          break;
        for (std::shared_ptr<ChunkSlot>& tied : table->slots_tied_to(*rival)) {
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
  if (chunk == nullptr || ChunkEvictor::is_in_use(chunk->slot->file->allocator.share(*chunk->slot))) return;
  const ChunkFile& file = *chunk->slot->file;
  if (file.handed_out && file.slots > kMaxRisers) return;
  const unsigned level = file.allocator.tier.level;
  auto slots = table->slots_tied_to(*chunk->slot);
  uint64_t space = 0;
  for (const auto& slot : slots) space += slot->space;
  auto rivals = find_rivals(table, *chunk->slot, space);
  if (!rivals) return;
  table.unlock();

  std::vector<MigratingChunk> risers;
  for (std::shared_ptr<ChunkSlot>& slot : slots)
    std::ranges::move(take_off(std::move(slot), buffers), std::back_inserter(risers));
  if (risers.empty()) return;
  for (std::shared_ptr<ChunkSlot>& rival : *rivals) {
    for (const MigratingChunk& migrant : take_off(std::move(rival), buffers)) settle(migrant, level);
  }
  for (const MigratingChunk& migrant : risers) settle(migrant, 0);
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

}  // namespace cistern::fs
