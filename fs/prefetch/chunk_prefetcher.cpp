#include "fs/prefetch/chunk_prefetcher.hpp"

namespace cistern::fs {

Task<bool> ChunkPrefetcher::for_each_part(const Entry& file,
                                          std::function<Task<bool>(const ChunkRange&)> visit) {
  constexpr uint64_t kStride = 1024 * kChunkSize;
  const Layout layout(file.content());
  for (uint64_t from = 0; from < layout.size(); from += kStride) {
    const std::vector<ChunkRange> parts = parts_of(file, layout, from, from + kStride);
    for (const ChunkRange& part : parts) {
      if (part.kind == ChunkRange::Kind::kZeros) continue;
      if (!co_await visit(part)) co_return false;
    }
  }
  co_return true;
}

Task<ChunkPrefetcher::Prospect> ChunkPrefetcher::examine(const AncestorChain& file, const ChunkRange& part,
                                                         FetchReason reason) {
  if (part.kind == ChunkRange::Kind::kExtent && reader_.in_buffer(part.source))
    co_return Prospect{State::kHere};
  const Source source = Reader::source_of(file, part);
  const ChunkRequest want{source, part.chunk().index, reason};
  const IncomingChunk incoming = fetcher_.incoming_of(want);
  // A fill must not make what nobody reads look wanted.
  if (reason.kind == FetchReason::Kind::kFill &&
      (index_.is_unverified(incoming.key) || index_.contains(incoming.key)))
    co_return Prospect{State::kHere};
  if (index_.is_unverified(incoming.key)) co_await fetcher_.find(want);
  if (index_.renew(incoming)) co_return Prospect{State::kHere};
  // Someone waits for `warm`.
  if (reason.kind != FetchReason::Kind::kWarm) co_await preparer_.await_calm();
  const Semaphore::Permit in_line = co_await turns_.acquire();
  while (bytes_on_the_way_ >= std::clamp(index_.capacity() / 8, 2 * kChunkSize, 32 * kChunkSize))
    co_await arrived_.wait();
  bool has_room = writer_.has_free_space_for(incoming);
  if (!has_room) has_room = co_await disk_.run([&] { return writer_.has_room_for(incoming); });
  if (!has_room) co_return Prospect();
  bytes_on_the_way_ += incoming.length();
  const auto end_turn = [this, length = incoming.length()](void*) {
    bytes_on_the_way_ -= length;
    arrived_.notify_all();
  };
  co_return Prospect{State::kHasRoom, {nullptr, end_turn}};
}

Async<bool> ChunkPrefetcher::load(const AncestorChain& file, const ChunkRange& part, FetchReason reason) {
  const Source source = Reader::source_of(file, part);
  CO_LET(const Slice chunk, co_await reader_.fetch_chunk(source, part, reason));
  const IncomingChunk incoming = fetcher_.incoming_of({source, part.chunk().index, reason});
  if (chunk.file || index_.renew(incoming)) co_return true;

  // It may have been in memory for another reader, with no claim to the disk.
  const Bytes bytes{chunk.pin, {chunk.memory, chunk.size}};
  co_return co_await disk_.run([&] { return writer_.write(incoming, bytes); });
}

Task<> ChunkPrefetcher::await_arrivals() {
  while (bytes_on_the_way_ > 0) co_await arrived_.wait();
}

void Loads::start(std::move_only_function<Task<>()> load) {
  ++running_;
  loop_.spawn([this, load = std::move(load)]() mutable -> Task<> {
    co_await load();
    --running_;
    ended_.notify_all();
  });
}

Task<> Loads::await_fewer_than(size_t count) {
  while (running_ >= count) co_await ended_.wait();
}

}  // namespace cistern::fs
