#include "fs/cache/fetcher.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

namespace cistern {
namespace {

constexpr size_t kWidth = 16;

// A file that had just changed may change again without its times showing it.
bool is_lasting(const Entry& file) {
  return file.has_base() && file.seq() == 0 && file.generation() == 0 && !file.unsettled();
}

}  // namespace

Fetcher::Fetcher(Cluster& cluster, ChunkIndex& index, Locator& locator, BufferPool& buffers,
                 BlockingPool& disk, ReadSource mode)
    : cluster_(cluster),
      index_(index),
      locator_(locator),
      buffers_(buffers),
      disk_(disk),
      peers_(cluster),
      inheritances_(cluster, index, disk),
      choice_(mode),
      from_writers_{{cluster.loop(), kWidth}, {cluster.loop(), kWidth}, {cluster.loop(), kWidth / 2}},
      from_homes_{{cluster.loop(), 2 * kWidth}, {cluster.loop(), 8 * kWidth}, {cluster.loop(), kWidth / 2}},
      from_backing_{{cluster.loop(), kWidth}, {cluster.loop(), kWidth}, {cluster.loop(), kWidth / 2}} {}

ChunkIndex::Arrival Fetcher::arrival_of(const Want& want) const {
  const ChunkKey key{SourceKey{want.source.key()}, want.index};
  const Chain& chain = want.source.chain();
  const bool is_home = chunk_home_of(cluster_.epoch(), hash_of(key)) == cluster_.self();
  return {key,
          {want.source.size(), label_of(chain), is_lasting(chain.links(0))},
          is_home ? Use::kHome : Use::kCopy,
          want.motive};
}

Task<std::optional<Slice>> Fetcher::find(const Want& want) {
  const ChunkKey key{SourceKey{want.source.key()}, want.index};
  if (index_.is_unverified(key)) {
    const ChunkIndex::Arrival arrival = arrival_of(want);
    co_await disk_.run([&] { index_.verify(arrival, buffers_); });
  }
  co_return index_.find(key);
}

Task<std::optional<Slice>> Fetcher::await(const Want& want) {
  const auto flying = from_homes_.flights.find({SourceKey{want.source.key()}, want.index});
  if (flying == from_homes_.flights.end()) co_return co_await find(want);
  const std::shared_ptr<Route::Flight> flight = flying->second;
  while (!flight->bytes) co_await flight->landed.wait();
  co_return *flight->bytes ? std::optional(Slice::of(**flight->bytes)) : std::nullopt;
}

Async<Slice> Fetcher::get(const Want& want) {
  if (auto cached = co_await find(want)) co_return std::move(*cached);
  if (want.directly) {
    const Range all{0, chunk_length(want.source.size(), want.index)};
    auto chunk = co_await fetch_once(from_writers_, want, [&] { return read_directly(want, all); });
    // Only a writer that has let go of the bytes proves that they are on the backing store.
    if (!failed_with(chunk, ENOENT)) co_return chunk;
  }
  const Rank home = chunk_home_of(cluster_.epoch(), hash_of({SourceKey{want.source.key()}, want.index}));
  if (home != cluster_.self()) {
    auto chunk = co_await fetch_once(from_homes_, want, [&] { return read_best_source(want, home); });
    if (chunk || !is_unreachable(chunk.error())) co_return chunk;
  }
  co_return co_await get_at_home(want);
}

bool Fetcher::is_worth_fetching(const Want& want) {
  const ChunkIndex::Arrival arrival = arrival_of(want);
  const bool is_coming = from_writers_.flights.contains(arrival.key) ||
                         from_homes_.flights.contains(arrival.key) ||
                         from_backing_.flights.contains(arrival.key);
  const bool displaces_copies = arrival.use == Use::kHome && index_.bytes(Use::kCopy) >= arrival.length();
  return is_coming || displaces_copies || index_.has_free_space_for(arrival) ||
         budget_.spend(arrival.length());
}

Async<Slice> Fetcher::get_range(const Want& want, Range range) {
  std::optional<Slice> chunk = co_await find(want);
  if (!chunk && range.length < chunk_length(want.source.size(), want.index) && !is_worth_fetching(want)) {
    CO_LET(const Bytes bytes, co_await read_range(want, range));
    co_return Slice::of(bytes);
  }
  if (!chunk) {
    CO_LET(chunk, co_await get(want));
  }
  co_return chunk->part(range.offset, range.length);
}

Async<Bytes> Fetcher::read_directly(const Want& want, Range range) {
  const Instant began = Clock::now();
  CO_LET(Bytes bytes, co_await want.directly(want.index * kChunkSize + range.offset, range.length));
  (want.reads_store ? backing_times_ : peer_times_).note(Clock::now() - began);
  if (bytes.size() != range.length)
    co_return fail(EIO, "a peer sent {} bytes of {}", bytes.size(), range.length);
  (want.reads_store ? backing_bytes_ : peer_bytes_) += range.length;
  co_return bytes;
}

Async<Bytes> Fetcher::read_range(const Want& want, Range range) {
  if (want.directly) {
    auto bytes = co_await read_directly(want, range);
    if (!failed_with(bytes, ENOENT)) co_return bytes;
  }
  const Rank home = chunk_home_of(cluster_.epoch(), hash_of({SourceKey{want.source.key()}, want.index}));
  if (home != cluster_.self() && !choice_.choose(home, range.length, Clock::now()).prefers_store) {
    FetchChunk request = request_for(want, FetchChunk::WAIT);
    request.set_offset(range.offset);
    request.set_length(range.length);
    auto bytes = co_await take_bytes(home, request);
    if (bytes || !is_unreachable(bytes.error())) co_return bytes;
  }
  co_return co_await read_backing(want.source, want.index, range);
}

Async<Slice> Fetcher::get_at_home(const Want& want) {
  return fetch_once(from_backing_, want, [this, &want] { return read_for_home(want); });
}

Async<Slice> Fetcher::fetch_once(Route& route, const Want& want, std::function<Async<Bytes>()> fetch) {
  ChunkIndex::Arrival arrival = arrival_of(want);
  if (&route == &from_writers_) arrival.use = Use::kCopy;
  const ChunkKey key = arrival.key;
  // Before the flight begins, so that whoever joins it does not wait in another's queue.
  Semaphore::Permit permit;
  if (!route.flights.contains(key)) {
    Semaphore& width = !want.motive.is_background()                      ? route.on_demand
                       : arrival.length() <= PeerReads::kLargestGathered ? route.small_in_background
                                                                         : route.bulk_in_background;
    permit = co_await width.acquire();
  }
  if (auto cached = index_.find(key)) co_return std::move(*cached);
  std::shared_ptr<Route::Flight> flight = route.flights[key];
  if (flight) {
    permit.reset();
  } else {
    flight = route.flights[key] = std::make_shared<Route::Flight>(Signal(cluster_.loop()));
    flight->bytes = co_await fetch();
    route.flights.erase(key);
    flight->landed.notify_all();
    if (!*flight->bytes) co_return Failure(flight->bytes->error());
    const Bytes& bytes = **flight->bytes;
    choice_.note_fetched(bytes.size());
    index_.hold(key, bytes, want.motive.kind == Motive::Kind::kPlan);
    if (want.motive.is_background()) {
      co_await keep(arrival, bytes, std::move(permit));
    } else {
      cluster_.loop().spawn([this, arrival, bytes = bytes, permit = std::move(permit)]() mutable {
        return keep(arrival, std::move(bytes), std::move(permit));
      });
    }
  }
  while (!flight->bytes) co_await flight->landed.wait();
  if (!*flight->bytes) co_return Failure(flight->bytes->error());
  co_return Slice::of(**flight->bytes);
}

// The permit lasts until the chunk is on the disk, so that a slow disk slows fetching instead of filling
// memory.
Task<> Fetcher::keep(ChunkIndex::Arrival arrival, Bytes bytes, Semaphore::Permit permit) {
  const auto stored = co_await disk_.run([&] { return index_.store(arrival, bytes); });
  if (!stored && !disk_failed_) spdlog::warn("can't cache what is read: {}", stored.error().text());
  disk_failed_ = !stored;
  permit.reset();
  if (!std::exchange(expiring_, true)) cluster_.loop().spawn([this] { return expire_held(); });
}

Task<> Fetcher::expire_held() {
  do {
    co_await cluster_.loop().sleep(1s);
  } while (index_.expire_held());
  expiring_ = false;
  ::malloc_trim(0);
}

Async<Bytes> Fetcher::read_for_home(const Want& want) {
  const auto holder = co_await inheritances_.take_holder({SourceKey{want.source.key()}, want.index});
  if (holder) {
    const FetchChunk request = request_for(want, FetchChunk::PEEK);
    auto bytes = co_await take_bytes(*holder, request);
    if (bytes) co_return bytes;
  }
  co_return co_await read_backing(want.source, want.index);
}

Async<Bytes> Fetcher::read_backing(const Source& source, uint64_t index) {
  return read_backing(source, index, {0, chunk_length(source.size(), index)});
}

Async<Bytes> Fetcher::read_backing(const Source& source, uint64_t index, Range range) {
  const Space space = buffers_.take(range.length);
  size_t count = 0;
  const Locator::Work read = [&](const BackingFile& file) -> Result<> {
    LET(count, file.read(space.span, source.file_offset() + index * kChunkSize + range.offset));
    return {};
  };
  const Instant began = Clock::now();
  CO_TRY(co_await locator_.visit(source.chain(), O_RDONLY, read));
  choice_.note_time(std::nullopt, space.span.size(), Clock::now() - began, Clock::now());
  backing_times_.note(Clock::now() - began);
  backing_bytes_ += count;
  if (count < space.span.size()) {
    if (!source.chain().links(0).has_base()) co_return fail(ESTALE);
    // The job has truncated the base, so nobody is shown this part.
    std::ranges::fill(space.span.subspan(count), '\0');
  }
  co_return space.first(space.span.size());
}

}  // namespace cistern
