#include "fs/cache/fetch/chunk_server.hpp"

#include <spdlog/spdlog.h>

namespace cistern::fs {
namespace {

bool is_for_home(const FetchChunk& request) {
  return request.kind() != FetchChunk::SHARE && request.kind() != FetchChunk::PEEK;
}

FetchReason reason_of(const FetchChunk& request) {
  if (request.speculative()) return {FetchReason::Kind::kFill};
  return {request.background() ? FetchReason::Kind::kPeersPlan : FetchReason::Kind::kDemand};
}

}  // namespace

ChunkServer::ChunkServer(Cluster& cluster, ChunkIndex& index, Fetcher& fetcher, BufferPool& buffers,
                         BlockingPool& disk)
    : cluster_(cluster), index_(index), fetcher_(fetcher), buffers_(buffers), disk_(disk) {
  cluster.rpc().serve(this, &ChunkServer::on_fetch);
  cluster.rpc().serve(this, &ChunkServer::on_fetch_many);
}

Async<ChunkAnswer> ChunkServer::answer(const FetchChunk& request) {
  const Source& source = request.source();
  if (source.chain().links().empty() || request.index() >= chunk_count(source.size())) co_return fail(EPROTO);
  if (request.offset() + length_of(request) > chunk_length(source.size(), request.index()))
    co_return fail(EPROTO);
  if (is_for_home(request) && !request.repeated() && !request.speculative())
    index_.note_read(key_of(request), length_of(request));
  // A damaged chunk is dropped when it is next looked for, and then fetched like any other.
  auto found = co_await look_for(request);
  if (failed_with(found, EBADMSG)) {
    spdlog::warn("a cached chunk of {} {}, and is read again", printable(source.chain().links(0).name()),
                 found.error().text());
    FetchChunk again = request;
    if (is_for_home(request)) again.set_kind(FetchChunk::NO_REDIRECT);
    found = co_await look_for(again);
  }
  if (found && std::holds_alternative<Bytes>(*found)) served_bytes_ += length_of(request);
  co_return found;
}

Async<ChunkAnswer> ChunkServer::look_for(const FetchChunk& request) {
  const ChunkKey key = key_of(request);
  const ChunkRequest want{request.source(), request.index(), reason_of(request)};
  const ByteRange range{request.offset(), length_of(request)};
  const bool is_partial = request.length() != 0;
  auto finding = request.kind() == FetchChunk::SHARE ? fetcher_.await(want) : fetcher_.find(want);
  std::optional<Slice> chunk = co_await std::move(finding);
  if (!chunk && !is_for_home(request)) co_return fail(ENOENT);
  if (!chunk && request.kind() == FetchChunk::TRY) {
    missed_bytes_ += range.length;
    co_return Referral();
  }
  if (!chunk && is_partial && !fetcher_.is_worth_fetching(want)) {
    CO_LET(Bytes bytes, co_await fetcher_.store().read(request.source(), request.index(), range));
    co_return bytes;
  }
  if (!chunk) {
    CO_LET(chunk, co_await fetcher_.get_at_home(want));
  }
  if (is_for_home(request) && request.kind() != FetchChunk::NO_REDIRECT && !request.speculative() &&
      !is_partial) {
    if (const auto holder = fanout_.refer(hash_of(key), Rank{request.asker()}, Clock::now())) {
      Referral referral;
      referral.set_holder(raw(*holder));
      co_return referral;
    }
  }
  Result<Bytes> bytes = chunk->file ? Result<Bytes>() : chunk->load(buffers_);
  if (chunk->file) bytes = co_await disk_.run([&] { return index_.load_checked(key, *chunk, buffers_); });
  if (!bytes) co_return Failure(bytes.error());
  if (!chunk->file && range.offset + range.length == chunk->size) index_.passed(key);
  co_return Bytes{bytes->owner, bytes->view.substr(range.offset, range.length)};
}

Async<Bytes> ChunkServer::on_fetch(const FetchChunk& request) {
  CO_LET(const ChunkAnswer found, co_await answer(request));
  if (const auto* referral = std::get_if<Referral>(&found))
    co_return Bytes::from(referral->SerializeAsString());
  co_return std::get<Bytes>(found);
}

Async<Fetched> ChunkServer::on_fetch_many(const FetchChunks& request) {
  const auto is_small = [](const FetchChunk& one) { return length_of(one) <= PeerReads::kLargestGathered; };
  const size_t count = request.chunks_size();
  if (count > PeerReads::kMaxInBatch || !std::ranges::all_of(request.chunks(), is_small))
    co_return fail(EPROTO);
  Fetched fetched;
  for (size_t index = 0; index < count; ++index) fetched.add_items();
  CO_TRY(co_await for_each_concurrently(cluster_.loop(), count, count, [&](size_t index) -> Async<> {
    const FetchChunk& one = request.chunks(static_cast<int>(index));
    const bool is_missing = one.kind() == FetchChunk::WAIT && !one.repeated() &&
                            !index_.contains(key_of(one)) && !index_.is_unverified(key_of(one));
    const auto found = co_await answer(one);
    Fetched::Item& item = *fetched.mutable_items(static_cast<int>(index));
    if (!found) {
      item.set_error(found.error().code);
      item.set_error_kind(std::to_underlying(found.error().kind));
      item.set_message(found.error().message);
    } else if (const auto* referral = std::get_if<Referral>(&*found)) {
      *item.mutable_referral() = *referral;
    } else {
      *item.mutable_data() = std::get<Bytes>(*found).view;
      item.set_was_missing(is_missing);
      if (is_missing) missed_bytes_ += length_of(one);
    }
    co_return Result<>{};
  }));
  co_return fetched;
}

}  // namespace cistern::fs
