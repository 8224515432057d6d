#include "fs/cache/index/chunk_index.hpp"

#include "fs/cache/index/chunk_evictor.hpp"

namespace cistern::fs {
namespace {

uint64_t capacity_of(const Tiers& tiers) {
  uint64_t bytes = 0;
  for (const Tier& tier : tiers) bytes += tier.local_disk.capacity();
  return bytes;
}

}  // namespace

ChunkIndex::ChunkIndex(Tiers& tiers, Tuning tuning)
    : tiers_(tiers),
      capacity_(capacity_of(tiers)),
      table_(std::in_place, tiers, capacity_, tuning.chunks_in_memory() * kChunkSize) {
  const auto table = table_.lock();
  for (TierAllocator& allocator : table->allocators) {
    for (const EvictionClass use : {EvictionClass::kCopy, EvictionClass::kHome})
      allocator.tier.local_disk.set_evictor(
          use, [this, &allocator, use] { return ChunkEvictor(*table_.lock()).evict(allocator, use); });
  }
}

// It may release the lock.
std::optional<Slice> ChunkIndex::slice_of(ChunkKey key, const CachedChunk& chunk, Locked<ChunkTable>& table,
                                          bool may_block) {
  ChunkFile& file = *chunk.slot->file;
  Slice slice{.pin = file.allocator.share(*chunk.slot),
              .file = file.kept_open,
              .file_offset = chunk.slot->offset + chunk.offset,
              .size = chunk_length(chunk.origin.size, key.index)};
  if (slice.file) return slice;
  table.unlock();
  slice.file = may_block ? file.local.open().value_or(nullptr) : file.local.if_open();
  if (!slice.file) return std::nullopt;
  if (file.source) return slice;
  table.relock();
  file.allocator.keep_open(file, slice.file);
  return slice;
}

std::optional<Slice> ChunkIndex::find(ChunkKey key, bool may_block) {
  auto table = table_.lock();
  if (const auto held = table->held.find(key)) return Slice::of(*held);
  const CachedChunk* const chunk = table->find(key);
  if (chunk == nullptr || chunk->state != CachedChunk::State::kReady) return std::nullopt;
  return slice_of(key, *chunk, table, may_block);
}

bool ChunkIndex::contains(ChunkKey key) const {
  const auto table = table_.lock();
  const CachedChunk* const chunk = table->find(key);
  return table->held.is_unfinished(key) ||
         (chunk != nullptr && chunk->state != CachedChunk::State::kUnverified);
}

std::shared_ptr<const UniqueFd> ChunkIndex::hand_out(SourceKey source, uint64_t size) {
  auto table = table_.lock();
  std::shared_ptr<ChunkFile> file;
  for (uint64_t index = 0; index < chunk_count(size); ++index) {
    const CachedChunk* const chunk = table->find({source, index});
    if (chunk == nullptr || chunk->state != CachedChunk::State::kReady) return nullptr;
    if (index > 0 && file != chunk->slot->file) return nullptr;
    file = chunk->slot->file;
    if (file->is_whole) break;
  }
  if (file == nullptr || !file->source) return nullptr;
  file->is_whole = true;
  if (!std::exchange(file->handed_out, true)) ++table->changes;
  table.unlock();
  return file->local.open().value_or(nullptr);
}

Result<Bytes> ChunkIndex::load(ChunkKey key, const Slice& slice, BufferPool& buffers) {
  auto table = table_.lock();
  const CachedChunk* const chunk = table->find(key);
  const Tier* const tier = chunk == nullptr ? nullptr : &chunk->slot->file->allocator.tier;
  table.unlock();
  if (tier != nullptr) tier->bind_thread();
  return slice.load(buffers);
}

Result<Bytes> ChunkIndex::load_checked(ChunkKey key, const Slice& slice, BufferPool& buffers) {
  auto bytes = load(key, slice, buffers);
  if (!bytes && bytes.error().code != EIO) return bytes;
  const auto sum = bytes ? std::optional(chunk_checksum(bytes->view)) : std::nullopt;
  const auto table = table_.lock();
  CachedChunk* const chunk = table->find(key);
  if (chunk == nullptr) return fail(EBADMSG, "was evicted while it was being read");
  if (sum == chunk->checksum) return bytes;
  if (chunk->state == CachedChunk::State::kReady) chunk->state = CachedChunk::State::kUnverified;
  return fail(EBADMSG, "is damaged");
}

void ChunkIndex::note_read(ChunkKey key, uint64_t length) {
  const auto table = table_.lock();
  if (CachedChunk* const chunk = table->find(key)) return table->note_hit(key, *chunk);
  if (!table->held.is_unfinished(key)) table->admission.note_miss(hash_of(key), length);
}

void ChunkIndex::note_open(SourceKey source, uint64_t size) {
  const auto table = table_.lock();
  for (uint64_t index = 0; index < chunk_count(size); ++index) {
    if (CachedChunk* const chunk = table->find({source, index})) table->note_hit({source, index}, *chunk);
  }
}

bool ChunkIndex::renew(const IncomingChunk& incoming) {
  const auto table = table_.lock();
  CachedChunk* const chunk = table->find(incoming.key);
  if (chunk == nullptr || chunk->state == CachedChunk::State::kUnverified) return false;
  table->update(*chunk, incoming);
  return true;
}

void ChunkIndex::hold(ChunkKey key, Bytes bytes, bool early) {
  const auto table = table_.lock();
  table->held.put(key, std::move(bytes), early);
}

void ChunkIndex::passed(ChunkKey key) {
  const auto table = table_.lock();
  const CachedChunk* const chunk = table->find(key);
  chunk != nullptr && chunk->state == CachedChunk::State::kReady ? table->held.drop(key)
                                                                 : table->held.note_finished(key);
}

bool ChunkIndex::expire_held() {
  const auto table = table_.lock();
  return table->held.expire();
}

void ChunkIndex::set_plan(ReadPlan plan, bool shared) {
  const auto table = table_.lock();
  std::swap(table->plan, plan);
  has_ordered_plan_ = table->plan.is_ordered();
  table->plan_spares_before = shared && table->plan.is_ordered() ? table->admission.tick() : 0;
}

uint64_t ChunkIndex::tick() {
  const auto table = table_.lock();
  return table->admission.tick();
}

uint64_t ChunkIndex::bytes(EvictionClass use) const {
  const auto table = table_.lock();
  uint64_t bytes = 0;
  for (const TierAllocator& allocator : table->allocators) bytes += allocator.bytes(use);
  return bytes;
}

uint64_t ChunkIndex::bytes(EvictionClass use, size_t tier) const {
  return table_.lock()->allocators.at(tier).bytes(use);
}

void ChunkIndex::share_with_neighbours() {
  const auto table = table_.lock();
  for (TierAllocator& allocator : table->allocators) {
    const LocalDisk& disk = allocator.tier.local_disk;
    allocator.locations = std::make_unique<ChunkLocations>(disk.directory(), disk.capacity());
  }
}

std::vector<uint64_t> ChunkIndex::bytes_of(SourceKey source, uint64_t size) const {
  const auto table = table_.lock();
  std::vector<uint64_t> bytes(table->allocators.size());
  for (uint64_t index = 0; index < chunk_count(size); ++index) {
    if (const CachedChunk* const chunk = table->find({source, index}))
      bytes[chunk->slot->file->allocator.number] += chunk_length(size, index);
  }
  return bytes;
}

std::vector<uint64_t> ChunkIndex::files_with(std::span<const PathHash> path_hashes) const {
  std::vector<uint64_t> files;
  files.reserve(path_hashes.size());
  const auto table = table_.lock();
  for (const PathHash path_hash : path_hashes) {
    const CachedChunk* const first = table->first_chunk_of(path_hash);
    files.push_back(first == nullptr ? 0 : first->slot->file->id);
  }
  return files;
}

bool ChunkIndex::is_unverified(ChunkKey key) const {
  const auto table = table_.lock();
  const CachedChunk* const chunk = table->find(key);
  return chunk != nullptr && chunk->state == CachedChunk::State::kUnverified;
}

std::vector<uint64_t> ChunkIndex::chunk_hashes() const {
  std::vector<uint64_t> hashes;
  const auto table = table_.lock();
  hashes.reserve(table->all().size());
  for (const auto& [key, chunk] : table->all()) hashes.push_back(hash_of(key));
  return hashes;
}

std::optional<Bytes> ChunkIndex::verify(const IncomingChunk& incoming, BufferPool& buffers) {
  auto table = table_.lock();
  CachedChunk* const chunk = table->find(incoming.key);
  if (chunk == nullptr || chunk->state != CachedChunk::State::kUnverified) return std::nullopt;
  const CachedChunk found = *chunk;
  std::shared_ptr<ChunkSlot> slot = found.slot->file->allocator.share(*found.slot);
  std::optional<Bytes> intact;
  // Some stores number their inodes anew at each mount.
  const bool is_same_file =
      found.origin.size == incoming.origin.size && found.origin.path_hash == incoming.origin.path_hash;
  if (const auto slice = is_same_file ? slice_of(incoming.key, found, table, true) : std::nullopt) {
    if (table) table.unlock();
    const auto bytes = load(incoming.key, *slice, buffers);
    if (bytes && chunk_checksum(bytes->view) == found.checksum) intact = *bytes;
  }
  if (!table) table.relock();
  // Another thread may have been quicker.
  if (std::ranges::count(slot->keys, incoming.key) == 0 || chunk->state != CachedChunk::State::kUnverified)
    return intact;
  if (intact) {
    chunk->state = CachedChunk::State::kReady;
    table->update(*chunk, incoming);
  } else {
    table->forget(incoming.key, std::move(slot));
  }
  return intact;
}

}  // namespace cistern::fs
