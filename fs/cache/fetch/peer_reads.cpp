#include "fs/cache/fetch/peer_reads.hpp"

namespace cistern::fs {
namespace {

constexpr uint64_t kLongestReferral = 32;
constexpr Duration kGatherTime = 1ms;

}  // namespace

Duration PeerReads::timeout_for(const FetchChunk& request) const {
  const bool asks_home = request.kind() != FetchChunk::SHARE && request.kind() != FetchChunk::PEEK;
  // The home may itself be waiting for a slow store. Any other node is only a short cut.
  return asks_home ? 6 * cluster_.peer_timeout() : cluster_.peer_timeout() / 5;
}

Async<ChunkAnswer> PeerReads::ask(Rank rank, const FetchChunk& request) {
  const uint64_t length = length_of(request);
  // Batches that waited for other nodes' batches could wait for each other.
  const bool gathers =
      request.background() && length <= kLargestGathered && request.kind() != FetchChunk::SHARE;
  auto asking =
      gathers || length <= kLongestReferral ? ask_in_batch(rank, request, gathers) : ask_alone(rank, request);
  CO_LET(ChunkAnswer answer, co_await std::move(asking));
  if (const Bytes* const bytes = std::get_if<Bytes>(&answer); bytes != nullptr && bytes->size() != length)
    co_return fail(EIO, "a peer sent {} bytes of {}", bytes->size(), length);
  if (const auto* referral = std::get_if<Referral>(&answer); referral != nullptr && !referral->has_holder())
    missed_bytes_ += length;
  co_return answer;
}

Async<ChunkAnswer> PeerReads::ask_alone(Rank rank, const FetchChunk& request) {
  ++messages_;
  CO_LET(Bytes bytes,
         co_await cluster_.call<Bytes>(rank, {request, length_of(request)}, timeout_for(request)));
  Referral referral;
  if (bytes.size() <= kLongestReferral && referral.ParseFromString(std::string(bytes.view)))
    co_return referral;
  co_return bytes;
}

Async<ChunkAnswer> PeerReads::ask_in_batch(Rank rank, const FetchChunk& request, bool gathers) {
  std::shared_ptr<Batch> batch = gathers && gathering_.contains(rank) ? gathering_.at(rank) : nullptr;
  const bool sends = !batch || batch->request.chunks(0).kind() != request.kind() ||
                     std::cmp_equal(batch->request.chunks_size(), kMaxInBatch) ||
                     batch->bytes + length_of(request) > kBulkSize;
  if (sends) batch = std::make_shared<Batch>(AsyncCondVar(cluster_.loop()));
  const int place = batch->request.chunks_size();
  *batch->request.add_chunks() = request;
  batch->bytes += length_of(request);
  if (sends && gathers) {
    gathering_[rank] = batch;
    co_await cluster_.loop().sleep(kGatherTime);
    if (const auto open = gathering_.find(rank); open != gathering_.end() && open->second == batch)
      gathering_.erase(open);
  }
  if (sends) {
    ++messages_;
    batch->reply =
        co_await cluster_.call<Fetched>(rank, {batch->request, batch->bytes}, timeout_for(request));
    batch->answered.notify_all();
  }
  while (!batch->reply) co_await batch->answered.wait();

  Result<Fetched>& reply = *batch->reply;
  if (!reply) co_return Failure(reply.error());
  if (place >= reply->items_size()) co_return fail(EPROTO);
  Fetched::Item& item = *reply->mutable_items(place);
  if (item.error() != 0)
    co_return Failure(Error{item.error(), item.message(), static_cast<ErrorKind>(item.error_kind())});
  if (item.was_missing()) missed_bytes_ += length_of(request);
  if (item.has_referral()) co_return item.referral();
  co_return Bytes::from(std::move(*item.mutable_data()));
}

}  // namespace cistern::fs
