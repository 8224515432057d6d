#include "fs/cache/chunk_index.hpp"

namespace cistern {
namespace {

constexpr uint64_t kMostHeldBytes = 64 * kChunkSize;
constexpr size_t kMostHeldChunks = 256;
constexpr Duration kHoldTime = 5s;

}  // namespace

ChunkIndex::ChunkIndex(Store& store) : store_(store) {
  for (const Use use : {Use::kCopy, Use::kHome}) store.set_evictor(use, [this, use] { return evict(use); });
}

std::shared_ptr<ChunkIndex::Chunk> ChunkIndex::chunk_at(ChunkKey key) const {
  const auto file = files_.find(key.source);
  if (file == files_.end()) return nullptr;
  const auto chunk = file->second.chunks.find(key.index);
  return chunk == file->second.chunks.end() ? nullptr : chunk->second;
}

std::optional<Slice> ChunkIndex::find(ChunkKey key) {
  std::unique_lock lock(mutex_);
  if (const auto held = held_.find(key); held != held_.end()) {
    held->second.used = Clock::now();
    return Slice::of(held->second.bytes);
  }
  const auto chunk = chunk_at(key);
  if (!chunk || !chunk->written) return std::nullopt;
  StoredFile& stored = files_.at(key.source).stored;
  lock.unlock();
  auto descriptor = stored.open();
  if (!descriptor) return std::nullopt;
  return Slice{.pin = chunk, .file = *descriptor, .file_offset = key.index * kChunkSize, .size = chunk->size};
}

bool ChunkIndex::contains(ChunkKey key) const {
  const std::scoped_lock lock(mutex_);
  return held_.contains(key) || chunk_at(key);
}

std::shared_ptr<const Descriptor> ChunkIndex::hand_out(SourceKey source) {
  const std::scoped_lock lock(mutex_);
  const auto file = files_.find(source);
  if (file == files_.end() || file->second.missing > 0) return nullptr;
  file->second.handed_out = true;
  return file->second.stored.open().value_or(nullptr);
}

void ChunkIndex::hold(ChunkKey key, Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  while (held_bytes_ > kMostHeldBytes || held_.size() > kMostHeldChunks) {
    drop_held(std::ranges::min_element(held_, {}, [](const auto& held) { return held.second.used; }));
  }
  const size_t size = bytes.size();
  if (held_.emplace(key, Held{std::move(bytes), Clock::now()}).second) held_bytes_ += size;
}

void ChunkIndex::passed(ChunkKey key) {
  const std::scoped_lock lock(mutex_);
  const auto held = held_.find(key);
  if (held == held_.end()) return;
  held->second.passed = true;
  if (const auto chunk = chunk_at(key); chunk && chunk->written) drop_held(held);
}

bool ChunkIndex::expire_held() {
  const std::scoped_lock lock(mutex_);
  for (auto next = held_.begin(); next != held_.end();) {
    const auto held = next++;
    if (Clock::now() - held->second.used > kHoldTime) drop_held(held);
  }
  return !held_.empty();
}

void ChunkIndex::drop_held(std::map<ChunkKey, Held>::iterator held) {
  held_bytes_ -= held->second.bytes.size();
  held_.erase(held);
}

Result<> ChunkIndex::store(ChunkKey key, uint64_t source_size, const Bytes& bytes, Use use) {
  const uint64_t space = in_whole_blocks(bytes.size());
  if (!store_.reserve(space, use)) return {};
  std::unique_lock lock(mutex_);
  if (chunk_at(key)) {
    store_.release(space);
    return {};
  }
  const auto [place, fresh] =
      files_.try_emplace(key.source, store_, fmt::format("chunks-{:016x}", std::to_underlying(key.source)));
  File& file = place->second;
  if (fresh) file.missing = chunk_count(source_size);
  file.stored.charge(space);
  auto chunk = file.chunks[key.index] = std::make_shared<Chunk>(use, bytes.size());
  queue(use).keys.push_back(key);
  queue(use).bytes += space;
  lock.unlock();

  const auto descriptor = file.stored.open();
  // A copy's reader is served from memory, while other peers soon come for a home's chunk.
  const uint64_t offset = key.index * kChunkSize;
  const bool hole = bytes.view.find_first_not_of('\0') == std::string_view::npos;
  const bool direct = descriptor && (hole || (use == Use::kCopy && bytes.size() == kChunkSize)) &&
                      ::ftruncate((*descriptor)->get(), static_cast<off_t>(source_size)) == 0 &&
                      (hole || file.stored.write_directly(bytes.view, offset));
  Result<> written = descriptor ? Result<>{} : Failure(descriptor.error());
  if (written && !direct) written = (*descriptor)->write_at(bytes.view, offset);

  if (failed_with(written, ENOSPC)) store_.note_full_disk();
  lock.lock();
  if (!written) {
    chunk.reset();
    if (discard(key)) return written;
    // Its space stays charged until the file goes.
    queue(use).bytes -= space;
    file.chunks.erase(key.index);
    return written;
  }
  chunk->written = true;
  --file.missing;
  if (const auto held = held_.find(key); held != held_.end() && (!direct || held->second.passed))
    drop_held(held);
  return {};
}

uint64_t ChunkIndex::bytes(Use use) const {
  const std::scoped_lock lock(mutex_);
  return use == Use::kHome ? home_.bytes : copies_.bytes;
}

uint64_t ChunkIndex::bytes_of(SourceKey source) const {
  const std::scoped_lock lock(mutex_);
  const auto file = files_.find(source);
  uint64_t bytes = 0;
  if (file == files_.end()) return bytes;
  for (const auto& [index, chunk] : file->second.chunks) bytes += chunk->size;
  return bytes;
}

bool ChunkIndex::evict(Use use) {
  const std::scoped_lock lock(mutex_);
  std::deque<ChunkKey>& keys = queue(use).keys;
  for (size_t left = keys.size(); left > 0; --left) {
    const ChunkKey key = keys.front();
    keys.pop_front();
    if (const auto chunk = chunk_at(key); !chunk || chunk->use != use) continue;
    if (discard(key)) return true;
    keys.push_back(key);
  }
  return false;
}

// Returns false for a chunk that is in use.
bool ChunkIndex::discard(ChunkKey key) {
  File& file = files_.at(key.source);
  const auto pinned = [](const auto& item) { return item.second.use_count() > 1; };
  const auto forget = [&](const Chunk& chunk) { queue(chunk.use).bytes -= in_whole_blocks(chunk.size); };
  const auto victim = file.chunks.find(key.index);
  if (pinned(*victim)) return false;
  const Chunk& chunk = *victim->second;
  if (!file.handed_out && file.chunks.size() > 1 &&
      file.stored.punch(key.index * kChunkSize, in_whole_blocks(chunk.size))) {
    if (chunk.written) ++file.missing;
    forget(chunk);
    file.chunks.erase(victim);
    return true;
  }
  if ((file.handed_out && file.stored.is_open()) || std::ranges::any_of(file.chunks, pinned)) return false;
  for (const auto& [index, other] : file.chunks) forget(*other);
  files_.erase(key.source);
  return true;
}

}  // namespace cistern
