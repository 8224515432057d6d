#include "fs/vfs/read/disk_read_ahead.hpp"

namespace cistern::fs {

void DiskReadAhead::begin(const ChunkRange& part) {
  // A smaller file shares its place on the disk with others.
  if (part.kind != ChunkRange::Kind::kBase || part.source.length < kChunkSize) return;
  const ChunkKey key = part.chunk();
  auto window = window_.lock();
  if (window->credit < part.chunk_size() || std::ranges::count(window->chunks, key, &Chunk::key) > 0) return;
  const auto cached = index_.find(key, false);
  if (!cached || !cached->file) return;
  if (window->chunks.size() == most_chunks_) window->chunks.pop_front();
  const auto read = std::make_shared<Read>();
  window->chunks.push_back({key, read, part.chunk_size()});
  window->credit -= part.chunk_size();
  window.unlock();
  pool_.post([this, key, wanted = std::weak_ptr(read)] {
    if (const auto still = wanted.lock()) carry_out(key, *still);
  });
}

void DiskReadAhead::carry_out(ChunkKey key, Read& read) {
  std::call_once(read.once, [&] {
    if (const auto cached = index_.find(key); cached && cached->file)
      read.bytes = cached->load_directly(buffers_);
  });
}

std::optional<Slice> DiskReadAhead::take(const ChunkRange& part) {
  auto window = window_.lock();
  const auto chunk = std::ranges::find(window->chunks, part.chunk(), &Chunk::key);
  const auto read = chunk == window->chunks.end() ? nullptr : chunk->read;
  // So scattered reads waste a sixteenth at most, and a stream after them soon gets going.
  const uint64_t earned = read ? part.size + part.size / 2 : part.size / 16;
  window->credit = std::min(window->credit + earned, most_chunks_ * kChunkSize);
  if (!read) return std::nullopt;
  chunk->untaken -= std::min(chunk->untaken, part.size);
  if (chunk->untaken == 0) chunk->read = nullptr;
  window->chunks.splice(window->chunks.end(), window->chunks, chunk);
  window.unlock();
  carry_out(part.chunk(), *read);
  if (!read->bytes) return std::nullopt;
  return Slice::of(*read->bytes).part(part.offset_in_chunk(), part.size);
}

void DiskReadAhead::forget(SourceKey source) {
  window_.lock()->chunks.remove_if([&](const Chunk& chunk) { return chunk.key.source == source; });
}

}  // namespace cistern::fs
