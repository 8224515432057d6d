#include "fs/cache/index/chunk_evictor.hpp"

namespace cistern {
namespace {

// Finding the very weakest would take an order that every read changes.
constexpr size_t kSamples = 32;
// For what the user has asked for.
constexpr size_t kThoroughSamples = 512;
constexpr size_t kTriesForASample = 32;

}  // namespace

Claim ChunkEvictor::claim_of(const IncomingChunk& arrival) const {
  const Label label = arrival.origin.label;
  return {{arrival.use, table_.admission.usage_of_newcomer(hash_of(arrival.key)), table_.plan.need(label)},
          arrival.motive,
          table_.plan.later_need(label),
          table_.plan_spares_before};
}

Standing ChunkEvictor::standing_of(const Cell& cell) const {
  Standing best{cell.use};
  for (const ChunkKey key : cell.keys) {
    const CachedChunk& chunk = table_.all().at(key);
    best.usage = {std::max(best.usage.last, chunk.usage.last), std::max(best.usage.heat, chunk.usage.heat)};
    best.need = std::max(best.need, table_.plan.need(chunk.origin.label));
  }
  return best;
}

bool ChunkEvictor::is_in_use(const std::shared_ptr<Cell>& cell) {
  return Shelf::is_pinned(cell) || (cell->file->handed_out && cell->file->stored.is_open());
}

// Null if all that it tries are in use.
Cell* ChunkEvictor::find_weakest(Shelf& shelf, Use use, size_t samples, uint64_t stale_before) {
  Cell* weakest = nullptr;
  Admission::Worth least;
  size_t seen = 0;
  for (size_t left = std::min(shelf.cells(use).size(), kTriesForASample * samples);
       left > 0 && seen < samples; --left) {
    const std::shared_ptr<Cell>& cell = shelf.next_sample(use);
    if (is_in_use(cell)) continue;
    seen += 1 + cell->keys.size() / 8;
    const Admission::Worth worth = table_.admission.worth(standing_of(*cell), stale_before);
    if (weakest != nullptr && worth >= least) continue;
    weakest = cell.get();
    least = worth;
  }
  return weakest;
}

Cell* ChunkEvictor::find_victim(Shelf& shelf, const Claim& claim) {
  const bool is_asked_for = claim.motive.kind == Motive::Kind::kWarm || claim.need > 0;
  for (const Use use : {Use::kCopy, Use::kHome}) {
    const auto is_unplanned_victim = [&](const Cell* cell) {
      return cell != nullptr && standing_of(*cell).need == 0 &&
             table_.admission.displaces(claim, standing_of(*cell));
    };
    Cell* weakest = find_weakest(shelf, use, kSamples, claim.motive.since);
    if (is_asked_for && !is_unplanned_victim(weakest))
      weakest = find_weakest(shelf, use, kThoroughSamples, claim.motive.since);
    if (weakest != nullptr && table_.admission.displaces(claim, standing_of(*weakest))) return weakest;
  }
  return nullptr;
}

void ChunkEvictor::discard(Cell& cell) {
  for (const std::shared_ptr<Cell>& tied : table_.cells_tied_to(cell)) table_.remove(*tied);
}

bool ChunkEvictor::evict(Shelf& shelf, Use use) {
  Cell* const weakest = find_weakest(shelf, use, kSamples);
  if (weakest != nullptr) discard(*weakest);
  return weakest != nullptr;
}

}  // namespace cistern
