#include "fs/cache/index/tier_allocator.hpp"

#include <fcntl.h>

#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace {

// Whole blocks would waste much on smaller files.
constexpr uint64_t kLargestTiny = 8 << 10U;
constexpr uint32_t kSharedSlot = 64 << 10U;
// Bounds the index, which has an entry for each.
constexpr uint32_t kMinShare = 512;
constexpr uint64_t kLongestSegment = 32 * kChunkSize;
constexpr size_t kMaxOpenSegments = 256;

}  // namespace

ChunkFile::ChunkFile(TierAllocator& owner, uint64_t file_id, std::optional<SourceKey> of_source)
    : allocator(owner),
      id(file_id),
      source(of_source),
      local(owner.tier.local_disk, name_of(file_id, !of_source)) {}

std::string ChunkFile::name_of(uint64_t id, bool is_segment) {
  return fmt::format("{}-{:016x}", is_segment ? "segment" : "chunks", id);
}

uint64_t TierAllocator::space_for(uint64_t source_size, uint64_t length) {
  return source_size <= kLargestTiny ? kSharedSlot : in_whole_blocks(length);
}

std::optional<TierAllocator::SlotRef> TierAllocator::squeeze_in(ChunkKey key, uint64_t source_size,
                                                                EvictionClass use) {
  ChunkSlot* const slot = section(use).filling;
  const uint64_t needed = std::max<uint64_t>(source_size, kMinShare);
  if (source_size > kLargestTiny || slot == nullptr || slot->filled + needed > slot->space)
    return std::nullopt;
  slot->keys.push_back(key);
  return SlotRef{share(*slot), std::exchange(slot->filled, slot->filled + needed)};
}

TierAllocator::SlotRef TierAllocator::allot(ChunkKey key, uint64_t source_size, EvictionClass use) {
  ChunkSlot slot{.space = static_cast<uint32_t>(space_for(source_size, chunk_length(source_size, key.index))),
                 .use = use};
  if (source_size >= kChunkSize) {
    const auto known = files_.find(key.source);
    slot.file = known != files_.end() ? known->second
                                      : std::make_shared<ChunkFile>(*this, random_number(), key.source);
    slot.offset = key.index * kChunkSize;
  } else {
    // Where the disk can't punch holes, only a whole segment gives space back.
    if (!segment_ || segment_end_ >= std::min(kLongestSegment, tier.local_disk.capacity() / 8)) {
      segment_ = std::make_shared<ChunkFile>(*this, random_number(), std::nullopt);
      segment_end_ = 0;
    }
    slot.file = segment_;
    slot.offset = std::exchange(segment_end_, segment_end_ + slot.space);
  }
  std::shared_ptr<ChunkSlot> added = add(std::move(slot));
  if (source_size <= kLargestTiny) section(use).filling = added.get();
  if (auto position = squeeze_in(key, source_size, use)) return std::move(*position);
  added->keys.push_back(key);
  return {std::move(added)};
}

std::shared_ptr<ChunkSlot> TierAllocator::add(ChunkSlot slot) {
  ChunkFile& file = *slot.file;
  if (file.slots++ == 0 && file.source) files_.emplace(*file.source, slot.file);
  file.local.charge(slot.space);
  auto added = std::make_shared<ChunkSlot>(std::move(slot));
  list(added);
  return added;
}

void TierAllocator::remove(ChunkSlot& slot) {
  const std::shared_ptr<ChunkSlot> removed = unlist(slot);
  ChunkFile& file = *slot.file;
  file.is_whole = false;
  if (--file.slots > 0) {
    // Else the space stays charged until the file goes.
    if (file.handed_out) return;
    tier.local_disk.deleter().add(file.local.name(),
                                  [kept = slot.file, offset = slot.offset, space = slot.space] {
                                    std::ignore = kept->local.punch(offset, space);
                                  });
    return;
  }
  if (file.kept_open) --open_segments_;
  if (segment_ == slot.file) segment_.reset();
  if (const auto known = file.source ? files_.find(*file.source) : files_.end();
      known != files_.end() && known->second == slot.file)
    files_.erase(known);
}

void TierAllocator::change_use(ChunkSlot& slot, EvictionClass use) {
  const std::shared_ptr<ChunkSlot> changed = unlist(slot);
  slot.use = use;
  list(changed);
}

void TierAllocator::list(const std::shared_ptr<ChunkSlot>& slot) {
  Section& own = section(slot->use);
  slot->position = own.slots.size();
  own.slots.push_back(slot);
  own.bytes += slot->space;
}

std::shared_ptr<ChunkSlot> TierAllocator::unlist(ChunkSlot& slot) {
  Section& own = section(slot.use);
  if (own.filling == &slot) own.filling = nullptr;
  own.bytes -= slot.space;
  own.slots.back()->position = slot.position;
  std::swap(own.slots[slot.position], own.slots.back());
  std::shared_ptr<ChunkSlot> unlisted = std::move(own.slots.back());
  own.slots.pop_back();
  return unlisted;
}

const std::vector<std::shared_ptr<ChunkSlot>>& TierAllocator::slots(EvictionClass use) const {
  return use == EvictionClass::kHome ? home_.slots : copies_.slots;
}

const std::shared_ptr<ChunkSlot>& TierAllocator::next_sample(EvictionClass use) {
  constexpr uint64_t kLargePrime = 2'654'435'761;
  Section& own = section(use);
  own.samples = (own.samples + kLargePrime) % own.slots.size();
  return own.slots[own.samples];
}

void TierAllocator::keep_open(ChunkFile& file, std::shared_ptr<const UniqueFd> descriptor) {
  if (file.source || file.kept_open || open_segments_ == kMaxOpenSegments) return;
  // Its neighbours are other files.
  ::posix_fadvise(descriptor->get(), 0, 0, POSIX_FADV_RANDOM);
  file.kept_open = cistern::keep_open(std::move(descriptor));
  if (file.kept_open) ++open_segments_;
}

}  // namespace cistern::fs
