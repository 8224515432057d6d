#include "fs/cache/fetcher.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

namespace cistern {
namespace {

constexpr size_t kWidth = 16;

uint64_t placement(const Source& source, uint64_t index) { return stable_hash({source.key(), index}); }

}  // namespace

Fetcher::Fetcher(Cluster& cluster, ChunkIndex& index, Locator& locator, BufferPool& buffers,
                 BlockingPool& disk)
    : cluster_(cluster),
      index_(index),
      locator_(locator),
      buffers_(buffers),
      disk_(disk),
      from_writers_{{cluster.loop(), kWidth}},
      from_homes_{{cluster.loop(), 2 * kWidth}},
      from_backing_{{cluster.loop(), kWidth}} {
  cluster.rpc().serve(this, &Fetcher::on_fetch);
}

Async<Slice> Fetcher::get(const Source& source, uint64_t index, const FromWriter& from_writer) {
  const uint64_t length = chunk_length(source.size(), index);
  if (from_writer) {
    auto chunk = co_await fetch_once(from_writers_, source, index, Use::kCopy, [&]() -> Async<Bytes> {
      co_return count_from_peer(co_await from_writer(index * kChunkSize, length), length);
    });
    // Only a writer that has let go of the bytes proves that they are on the backing store.
    if (!failed_with(chunk, ENOENT)) co_return chunk;
  }
  if (!cluster_.is_home(placement(source, index))) {
    auto chunk =
        co_await fetch_once(from_homes_, source, index, Use::kCopy, [&] { return ask_home(source, index); });
    if (chunk || !is_unreachable(chunk.error())) co_return chunk;
  }
  co_return co_await from_backing(source, index);
}

Async<Slice> Fetcher::fetch_once(Route& route, const Source& source, uint64_t index, Use use,
                                 std::function<Async<Bytes>()> fetch) {
  const ChunkKey key{SourceKey{source.key()}, index};
  if (auto cached = index_.find(key)) co_return std::move(*cached);
  std::shared_ptr<Route::Flight> flight = route.flights[key];
  if (!flight) {
    flight = route.flights[key] = std::make_shared<Route::Flight>(Signal(cluster_.loop()));
    auto permit = co_await route.width.acquire();
    flight->bytes = co_await fetch();
    route.flights.erase(key);
    flight->landed.notify_all();
    if (const Result<Bytes>& bytes = *flight->bytes) {
      index_.hold(key, *bytes);
      cluster_.loop().spawn(
          [this, key, size = source.size(), bytes = *bytes, use, permit = std::move(permit)]() mutable {
            return keep(key, size, std::move(bytes), use, std::move(permit));
          });
    }
  }
  while (!flight->bytes) co_await flight->landed.wait();
  if (!*flight->bytes) co_return Failure(flight->bytes->error());
  co_return Slice::of(**flight->bytes);
}

// The permit lasts until the chunk is on the disk, so that a slow disk slows fetching instead of filling
// memory.
Task<> Fetcher::keep(ChunkKey key, uint64_t source_size, Bytes bytes, Use use, Semaphore::Permit permit) {
  const auto stored = co_await disk_.run([&] { return index_.store(key, source_size, bytes, use); });
  if (!stored && !disk_failed_) spdlog::warn("can't cache what is read: {}", stored.error().text());
  disk_failed_ = !stored;
  permit.reset();
  bytes = {};
  if (std::exchange(expiring_, true)) co_return;
  do {
    co_await cluster_.loop().sleep(1s);
  } while (index_.expire_held());
  expiring_ = false;
  ::malloc_trim(0);
}

Async<Slice> Fetcher::from_backing(const Source& source, uint64_t index) {
  const Use use = cluster_.is_home(placement(source, index)) ? Use::kHome : Use::kCopy;
  return fetch_once(from_backing_, source, index, use,
                    [this, &source, index] { return read_backing(source, index); });
}

Async<Bytes> Fetcher::read_backing(const Source& source, uint64_t index) {
  const Space space = buffers_.take(chunk_length(source.size(), index));
  size_t count = 0;
  const Locator::Work read = [&](const BackingFile& file) -> Result<> {
    LET(count, file.read(space.span, source.file_offset() + index * kChunkSize));
    return {};
  };
  CO_TRY(co_await locator_.visit(source.chain(), O_RDONLY, read));
  backing_bytes_ += count;
  if (count < space.span.size()) {
    if (!source.chain().links(0).has_base()) co_return fail(ESTALE);
    // The job has truncated the base, so nobody is shown this part.
    std::ranges::fill(space.span.subspan(count), '\0');
  }
  co_return space.first(space.span.size());
}

Async<Bytes> Fetcher::ask_home(const Source& source, uint64_t index) {
  FetchChunk request;
  *request.mutable_source() = source;
  request.set_index(index);
  const Rank home = home_of(cluster_.epoch(), placement(source, index));
  // The home may itself be waiting for a slow store.
  co_return count_from_peer(co_await cluster_.call<Bytes>(home, request, 6 * cluster_.peer_timeout()),
                            chunk_length(source.size(), index));
}

Result<Bytes> Fetcher::count_from_peer(Result<Bytes> bytes, uint64_t expected) {
  if (bytes && bytes->size() != expected)
    return fail(EIO, "a peer sent {} bytes of {}", bytes->size(), expected);
  if (bytes) peer_bytes_ += expected;
  return bytes;
}

Async<Bytes> Fetcher::on_fetch(const FetchChunk& request) {
  const Source& source = request.source();
  if (source.chain().links().empty() || request.index() >= chunk_count(source.size())) co_return fail(EPROTO);
  CO_LET(const Slice chunk, co_await from_backing(source, request.index()));
  if (!chunk.file) co_return chunk.load(buffers_);
  co_return co_await disk_.run([&] { return chunk.load(buffers_); });
}

}  // namespace cistern
