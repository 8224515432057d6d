#include "fs/cache/index/chunk_evictor.hpp"

namespace cistern::fs {
namespace {

// Finding the very weakest would take an order that every read changes.
constexpr size_t kSamples = 32;
// For what the user has asked for.
constexpr size_t kThoroughSamples = 512;
constexpr size_t kTriesForASample = 32;

}  // namespace

AdmissionRequest ChunkEvictor::request_of(const IncomingChunk& incoming) const {
  const PathHash path_hash = incoming.origin.path_hash;
  return {
      {incoming.use, table_.admission.usage_of_newcomer(hash_of(incoming.key)), table_.plan.need(path_hash)},
      incoming.reason,
      table_.plan.later_need(path_hash),
      table_.plan_spares_before};
}

RetentionScore ChunkEvictor::score_of(const ChunkSlot& slot) const {
  RetentionScore best{slot.use};
  for (const ChunkKey key : slot.keys) {
    const CachedChunk& chunk = table_.all().at(key);
    best.usage = {std::max(best.usage.last, chunk.usage.last), std::max(best.usage.heat, chunk.usage.heat)};
    best.need = std::max(best.need, table_.plan.need(chunk.origin.path_hash));
  }
  return best;
}

bool ChunkEvictor::is_in_use(const std::shared_ptr<ChunkSlot>& slot) {
  return TierAllocator::is_pinned(slot) || (slot->file->handed_out && slot->file->local.if_open());
}

// Null if all that it tries are in use.
ChunkSlot* ChunkEvictor::find_weakest(TierAllocator& allocator, EvictionClass use, size_t samples,
                                      uint64_t stale_before) {
  ChunkSlot* weakest = nullptr;
  Admission::Worth least;
  size_t seen = 0;
  for (size_t left = std::min(allocator.slots(use).size(), kTriesForASample * samples);
       left > 0 && seen < samples; --left) {
    const std::shared_ptr<ChunkSlot>& slot = allocator.next_sample(use);
    if (is_in_use(slot)) continue;
    seen += 1 + slot->keys.size() / 8;
    const Admission::Worth worth = table_.admission.worth(score_of(*slot), stale_before);
    if (weakest != nullptr && worth >= least) continue;
    weakest = slot.get();
    least = worth;
  }
  return weakest;
}

ChunkSlot* ChunkEvictor::find_victim(TierAllocator& allocator, const AdmissionRequest& request) {
  const bool is_asked_for = request.reason.kind == FetchReason::Kind::kWarm || request.need > 0;
  for (const EvictionClass use : {EvictionClass::kCopy, EvictionClass::kHome}) {
    const auto is_unplanned_victim = [&](const ChunkSlot* slot) {
      return slot != nullptr && score_of(*slot).need == 0 &&
             table_.admission.displaces(request, score_of(*slot));
    };
    ChunkSlot* weakest = find_weakest(allocator, use, kSamples, request.reason.since);
    if (is_asked_for && !is_unplanned_victim(weakest))
      weakest = find_weakest(allocator, use, kThoroughSamples, request.reason.since);
    if (weakest != nullptr && table_.admission.displaces(request, score_of(*weakest))) return weakest;
  }
  return nullptr;
}

void ChunkEvictor::discard(ChunkSlot& slot) {
  for (const std::shared_ptr<ChunkSlot>& tied : table_.slots_tied_to(slot)) table_.remove(*tied);
}

bool ChunkEvictor::evict(TierAllocator& allocator, EvictionClass use) {
  ChunkSlot* const weakest = find_weakest(allocator, use, kSamples);
  if (weakest != nullptr) discard(*weakest);
  return weakest != nullptr;
}

}  // namespace cistern::fs
