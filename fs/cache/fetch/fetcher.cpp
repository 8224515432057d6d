#include "fs/cache/fetch/fetcher.hpp"

#include <spdlog/spdlog.h>

namespace cistern::fs {
namespace {

// A file that had just changed may change again without its times showing it.
bool is_lasting(const Entry& file) {
  return file.has_base() && file.seq() == 0 && file.generation() == 0 && !file.unsettled();
}

}  // namespace

Fetcher::Route::Route(Loop& loop, size_t demanded, size_t small, size_t bulk)
    : on_demand(loop, demanded),
      small_in_background(loop, small),
      bulk_in_background(loop, bulk),
      flights(loop) {}

Fetcher::Fetcher(Cluster& cluster, ChunkIndex& index, Locator& locator, BufferPool& buffers,
                 BlockingPool& disk, ReadSource mode, size_t width)
    : cluster_(cluster),
      index_(index),
      placement_(std::in_place, cluster.epoch(), cluster.self()),
      buffers_(buffers),
      disk_(disk),
      writer_(index),
      selector_(mode),
      store_(locator, buffers, selector_, stats_),
      homes_(cluster, store_, selector_, stats_),
      warm_start_(cluster, index, disk),
      neighbours_(cluster.loop(), buffers, disk, cluster.peer_timeout() / 2),
      from_writers_(cluster.loop(), width, width, width / 2),
      from_homes_(cluster.loop(), 2 * width, 8 * width, width / 2),
      from_backing_(cluster.loop(), width, width, width / 2) {
  cluster.on_epoch([this](const Epoch&) { *placement_.lock() = {cluster_.epoch(), cluster_.self()}; });
}

IncomingChunk Fetcher::incoming_of(const ChunkRequest& want) const {
  const ChunkKey key = want.key();
  const AncestorChain& chain = want.source.chain();
  const bool is_home = placement_.lock()->is_home(hash_of(key));
  return {key,
          {path_hash_of(chain), want.source.size(), is_lasting(chain.links(0))},
          is_home ? EvictionClass::kHome : EvictionClass::kCopy,
          want.reason};
}

Task<std::optional<Slice>> Fetcher::find(const ChunkRequest& want) {
  const ChunkKey key = want.key();
  if (index_.is_unverified(key)) co_await disk_.run([&] { verify(want); });
  if (auto open = index_.find(key, false)) co_return open;
  if (!index_.contains(key)) co_return std::nullopt;
  co_return co_await disk_.run([&] { return index_.find(key); });
}

Task<std::optional<Slice>> Fetcher::await(const ChunkRequest& want) {
  if (!from_homes_.flights.contains(want.key())) co_return co_await find(want);
  const auto bytes = co_await from_homes_.flights.join(want.key());
  co_return bytes ? std::optional(Slice::of(*bytes)) : std::nullopt;
}

Async<Slice> Fetcher::get(const ChunkRequest& want) {
  if (auto cached = co_await find(want)) co_return std::move(*cached);
  if (want.directly) {
    const ByteRange all{0, chunk_length(want.source.size(), want.index)};
    auto chunk = co_await fetch_once(from_writers_, want, [&] { return read_directly(want, all); });
    // Only a writer that has let go of the bytes proves that they are on the backing store.
    if (!failed_with(chunk, ENOENT)) co_return chunk;
  }
  const Rank home = chunk_home_of(cluster_.epoch(), hash_of(want.key()));
  if (home != cluster_.self()) {
    auto chunk = co_await fetch_once(from_homes_, want, [&] { return homes_.read_best_source(want, home); });
    if (chunk || !is_network_failure(chunk.error())) co_return chunk;
  }
  co_return co_await get_at_home(want);
}

bool Fetcher::is_worth_fetching(const ChunkRequest& want) {
  const IncomingChunk incoming = incoming_of(want);
  const bool is_coming = from_writers_.flights.contains(incoming.key) ||
                         from_homes_.flights.contains(incoming.key) ||
                         from_backing_.flights.contains(incoming.key);
  const bool displaces_copies =
      incoming.use == EvictionClass::kHome && index_.bytes(EvictionClass::kCopy) >= incoming.length();
  return is_coming || displaces_copies || writer_.has_free_space_for(incoming) ||
         budget_.spend(incoming.length());
}

Async<Slice> Fetcher::get_range(const ChunkRequest& want, ByteRange range) {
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

Async<Bytes> Fetcher::read_directly(const ChunkRequest& want, ByteRange range) {
  const Instant began = Clock::now();
  CO_LET(Bytes bytes, co_await want.directly(want.index * kChunkSize + range.offset, range.length));
  (want.reads_store ? stats_.backing_times : stats_.peer_times).note(Clock::now() - began);
  if (bytes.size() != range.length)
    co_return fail(EIO, "a peer sent {} bytes of {}", bytes.size(), range.length);
  (want.reads_store ? stats_.backing_bytes : stats_.peer_bytes) += range.length;
  co_return bytes;
}

Async<Bytes> Fetcher::read_range(const ChunkRequest& want, ByteRange range) {
  if (want.directly) {
    auto bytes = co_await read_directly(want, range);
    if (!failed_with(bytes, ENOENT)) co_return bytes;
  }
  const Rank home = chunk_home_of(cluster_.epoch(), hash_of(want.key()));
  if (home != cluster_.self() && !selector_.choose(home, range.length, Clock::now()).prefers_store) {
    FetchChunk request = homes_.request_for(want, FetchChunk::WAIT);
    request.set_offset(range.offset);
    request.set_length(range.length);
    auto bytes = co_await homes_.take_bytes(home, request);
    if (bytes || !is_network_failure(bytes.error())) co_return bytes;
  }
  co_return co_await store_.read(want.source, want.index, range);
}

Async<Slice> Fetcher::get_at_home(const ChunkRequest& want) {
  return fetch_once(from_backing_, want, [this, &want] { return read_for_home(want); });
}

Async<Slice> Fetcher::fetch_once(Route& route, const ChunkRequest& want,
                                 std::function<Async<Bytes>()> fetch) {
  IncomingChunk incoming = incoming_of(want);
  if (&route == &from_writers_) incoming.use = EvictionClass::kCopy;
  const ChunkKey key = incoming.key;
  // Before the flight begins, so that whoever joins it does not wait in another's queue.
  Semaphore::Permit permit;
  if (!route.flights.contains(key)) {
    Semaphore& width = !want.reason.is_background()                       ? route.on_demand
                       : incoming.length() <= PeerReads::kLargestGathered ? route.small_in_background
                                                                          : route.bulk_in_background;
    permit = co_await width.acquire();
  }
  if (auto cached = co_await find(want)) co_return std::move(*cached);
  const bool is_first = !route.flights.contains(key);
  if (!is_first) permit.reset();
  CO_LET(const Bytes bytes, co_await route.flights.run(key, std::move(fetch)));
  if (!is_first) co_return Slice::of(bytes);

  // It can be had again for little, so it must not push out what no other job has.
  if (neighbours_.has_supplied(key)) incoming.use = EvictionClass::kCopy;

  selector_.note_fetched(bytes.size());
  index_.hold(key, bytes, want.reason.kind == FetchReason::Kind::kPlan);
  if (want.reason.is_background()) {
    co_await keep(incoming, bytes, std::move(permit));
  } else {
    cluster_.loop().spawn([this, incoming, bytes = bytes, permit = std::move(permit)]() mutable {
      return keep(incoming, std::move(bytes), std::move(permit));
    });
  }
  co_return Slice::of(bytes);
}

// The permit lasts until the chunk is on the disk, so that a slow disk slows fetching instead of filling
// memory.
Task<> Fetcher::keep(IncomingChunk incoming, Bytes bytes, Semaphore::Permit permit) {
  const auto local = co_await disk_.run([&] { return writer_.write(incoming, bytes); });
  if (!local && !disk_failed_) spdlog::warn("can't cache what is read: {}", local.error().text());
  disk_failed_ = !local;
  neighbours_.end(incoming.key);
  permit.reset();
  if (!std::exchange(expiring_, true)) cluster_.loop().spawn([this] { return expire_held(); });
}

Task<> Fetcher::expire_held() {
  do {
    co_await cluster_.loop().sleep(1s);
  } while (index_.expire_held());
  expiring_ = false;
}

Async<Bytes> Fetcher::read_for_home(const ChunkRequest& want) {
  if (auto bytes = co_await neighbours_.read(incoming_of(want))) co_return std::move(*bytes);
  const auto holder = co_await warm_start_.take_holder(want.key());
  if (holder) {
    const FetchChunk request = homes_.request_for(want, FetchChunk::PEEK);
    auto bytes = co_await homes_.take_bytes(*holder, request);
    if (bytes) co_return bytes;
  }
  auto bytes = co_await store_.read(want.source, want.index);
  if (!bytes) neighbours_.end(want.key());
  co_return bytes;
}

}  // namespace cistern::fs
