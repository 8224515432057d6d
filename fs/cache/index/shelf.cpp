#include "fs/cache/index/shelf.hpp"

#include <fcntl.h>

#include "transport/rpc/secret.hpp"

namespace cistern {
namespace {

// Whole blocks would waste much on smaller files.
constexpr uint64_t kLargestTiny = 8 << 10U;
constexpr uint32_t kSharedCell = 64 << 10U;
// Bounds the index, which has an entry for each.
constexpr uint32_t kLeastShare = 512;
constexpr uint64_t kLongestSegment = 32 * kChunkSize;
constexpr size_t kMostOpenSegments = 256;

}  // namespace

ChunkFile::ChunkFile(Shelf& owner, uint64_t file_id, std::optional<SourceKey> of_source)
    : shelf(owner), id(file_id), source(of_source), stored(owner.tier.store, name_of(file_id, !of_source)) {}

std::string ChunkFile::name_of(uint64_t id, bool is_segment) {
  return fmt::format("{}-{:016x}", is_segment ? "segment" : "chunks", id);
}

uint64_t Shelf::space_for(uint64_t source_size, uint64_t length) {
  return source_size <= kLargestTiny ? kSharedCell : in_whole_blocks(length);
}

std::optional<Shelf::Spot> Shelf::squeeze_in(ChunkKey key, uint64_t source_size, Use use) {
  Cell* const cell = section(use).filling;
  const uint64_t needed = std::max<uint64_t>(source_size, kLeastShare);
  if (source_size > kLargestTiny || cell == nullptr || cell->filled + needed > cell->space)
    return std::nullopt;
  cell->keys.push_back(key);
  return Spot{share(*cell), std::exchange(cell->filled, cell->filled + needed)};
}

Shelf::Spot Shelf::allot(ChunkKey key, uint64_t source_size, Use use) {
  Cell cell{.space = static_cast<uint32_t>(space_for(source_size, chunk_length(source_size, key.index))),
            .use = use};
  if (source_size >= kChunkSize) {
    const auto known = files_.find(key.source);
    cell.file = known != files_.end() ? known->second
                                      : std::make_shared<ChunkFile>(*this, random_number(), key.source);
    cell.offset = key.index * kChunkSize;
  } else {
    // Where the disk can't punch holes, only a whole segment gives space back.
    if (!segment_ || segment_end_ >= std::min(kLongestSegment, tier.store.capacity() / 8)) {
      segment_ = std::make_shared<ChunkFile>(*this, random_number(), std::nullopt);
      segment_end_ = 0;
    }
    cell.file = segment_;
    cell.offset = std::exchange(segment_end_, segment_end_ + cell.space);
  }
  std::shared_ptr<Cell> added = add(std::move(cell));
  if (source_size <= kLargestTiny) section(use).filling = added.get();
  if (auto spot = squeeze_in(key, source_size, use)) return std::move(*spot);
  added->keys.push_back(key);
  return {std::move(added)};
}

std::shared_ptr<Cell> Shelf::add(Cell cell) {
  ChunkFile& file = *cell.file;
  if (file.cells++ == 0 && file.source) files_.emplace(*file.source, cell.file);
  file.stored.charge(cell.space);
  auto added = std::make_shared<Cell>(std::move(cell));
  list(added);
  return added;
}

void Shelf::remove(Cell& cell) {
  const std::shared_ptr<Cell> removed = unlist(cell);
  ChunkFile& file = *cell.file;
  file.is_whole = false;
  if (--file.cells > 0) {
    // Else the space stays charged until the file goes.
    if (!file.handed_out) std::ignore = file.stored.punch(cell.offset, cell.space);
    return;
  }
  if (file.kept_open) --open_segments_;
  if (segment_ == cell.file) segment_.reset();
  if (const auto known = file.source ? files_.find(*file.source) : files_.end();
      known != files_.end() && known->second == cell.file)
    files_.erase(known);
}

void Shelf::change_use(Cell& cell, Use use) {
  const std::shared_ptr<Cell> changed = unlist(cell);
  cell.use = use;
  list(changed);
}

void Shelf::list(const std::shared_ptr<Cell>& cell) {
  Section& own = section(cell->use);
  cell->slot = own.cells.size();
  own.cells.push_back(cell);
  own.bytes += cell->space;
}

std::shared_ptr<Cell> Shelf::unlist(Cell& cell) {
  Section& own = section(cell.use);
  if (own.filling == &cell) own.filling = nullptr;
  own.bytes -= cell.space;
  own.cells.back()->slot = cell.slot;
  std::swap(own.cells[cell.slot], own.cells.back());
  std::shared_ptr<Cell> unlisted = std::move(own.cells.back());
  own.cells.pop_back();
  return unlisted;
}

const std::vector<std::shared_ptr<Cell>>& Shelf::cells(Use use) const {
  return use == Use::kHome ? home_.cells : copies_.cells;
}

const std::shared_ptr<Cell>& Shelf::next_sample(Use use) {
  constexpr uint64_t kLargePrime = 2'654'435'761;
  Section& own = section(use);
  own.samples = (own.samples + kLargePrime) % own.cells.size();
  return own.cells[own.samples];
}

void Shelf::keep_open(ChunkFile& file, std::shared_ptr<const Descriptor> descriptor) {
  if (file.source || file.kept_open || open_segments_ == kMostOpenSegments) return;
  // Its neighbours are other files.
  ::posix_fadvise(descriptor->get(), 0, 0, POSIX_FADV_RANDOM);
  file.kept_open = cistern::keep_open(std::move(descriptor));
  if (file.kept_open) ++open_segments_;
}

}  // namespace cistern
