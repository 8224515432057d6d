#include "fs/cache/index/memory_chunk_cache.hpp"

#include <utility>

namespace cistern::fs {
namespace {

constexpr size_t kMaxChunks = 2048;
constexpr Duration kWhileRead = 5s;
constexpr Duration kWhileAwaited = 60s;
// Other nodes that read it at the same time may be sent here.
constexpr Duration kOnceRead = 500ms;

}  // namespace

std::optional<Bytes> MemoryChunkCache::find(ChunkKey key) {
  const auto place = places_.find(key);
  if (place == places_.end()) return std::nullopt;
  Held& held = *place->second;
  if (held.finished && held.until < Clock::now()) {
    drop(key);
    return std::nullopt;
  }
  // Else it would never be fetched again, and so never be offered to the disk.
  if (held.finished) return held.bytes;
  held.until = Clock::now() + kWhileRead;
  held_.splice(held_.end(), held_, place->second);
  return held.bytes;
}

bool MemoryChunkCache::is_unfinished(ChunkKey key) const {
  return contains(key) && !places_.at(key)->finished;
}

void MemoryChunkCache::put(ChunkKey key, Bytes bytes, bool early) {
  drop(key);
  while (bytes_ > most_bytes_ || held_.size() > kMaxChunks) drop(held_.front().key);
  bytes_ += bytes.size();
  places_[key] =
      held_.insert(held_.end(), {key, std::move(bytes), Clock::now() + (early ? kWhileAwaited : kWhileRead)});
}

void MemoryChunkCache::note_finished(ChunkKey key) {
  const auto place = places_.find(key);
  if (place == places_.end() || std::exchange(place->second->finished, true)) return;
  place->second->until = Clock::now() + kOnceRead;
  held_.splice(held_.begin(), held_, place->second);
}

void MemoryChunkCache::drop(ChunkKey key) {
  const auto place = places_.extract(key);
  if (!place) return;
  bytes_ -= place.mapped()->bytes.size();
  held_.erase(place.mapped());
}

bool MemoryChunkCache::expire() {
  const Instant now = Clock::now();
  for (auto next = held_.begin(); next != held_.end();) {
    if (const Held& held = *next++; held.until < now) drop(held.key);
  }
  return !held_.empty();
}

}  // namespace cistern::fs
