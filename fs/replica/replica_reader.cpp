#include "fs/replica/replica_reader.hpp"

#include "transport/bytes/checksum.hpp"

namespace cistern::fs {
namespace {

// The part of `extent` that lies in a range of its blob.
Extent within_blob(const Extent& extent, uint64_t from, uint64_t to) {
  const auto in_file = [&](uint64_t offset) {
    return extent.offset + std::max(offset, extent.blob_offset) - extent.blob_offset;
  };
  return extent.clipped(in_file(from), in_file(to));
}

Failure lost() { return fail(ErrorKind::kDataLost, "no intact copy of its data is left"); }

}  // namespace

Async<Bytes> ReplicaReader::read_from(Rank rank, const Extent& extent) {
  if (rank == cluster_.self()) co_return co_await buffer_.read(extent);
  ReadExtent request;
  *request.mutable_extent() = to_stored(extent);
  CO_LET(Bytes bytes,
         co_await cluster_.call<Bytes>(rank, {request, extent.length}, cluster_.failover_timeout()));
  if (bytes.size() != extent.length) co_return fail(EPROTO);
  co_return bytes;
}

Async<ReplicaLocations> ReplicaReader::locate(const Extent& extent, bool for_upload) {
  LocateReplicas request;
  *request.mutable_extent() = to_stored(extent);
  if (!for_upload) co_return co_await cluster_.call_sequencer<ReplicaLocations>(request);
  co_return co_await cluster_.call_with_retry<ReplicaLocations>(Rank{cluster_.epoch().sequencer()}, request);
}

Async<Bytes> ReplicaReader::read(Extent extent, FromStore from_store) {
  if (extent.holder != kSpilled) {
    auto bytes = co_await read_from(extent.holder, extent);
    if (bytes) co_return bytes;
  }
  // Whoever has it may be about to be excluded, or to come back; or it may drain meanwhile.
  const Instant deadline = Clock::now() + cluster_.failover_timeout();
  for (Backoff backoff(1ms, 200ms);;) {
    CO_LET(const ReplicaLocations locations, co_await locate(extent, !from_store));
    auto bytes = co_await assemble(extent, locations, from_store);
    if (!failed_with(bytes, EAGAIN)) co_return bytes;
    if (Clock::now() > deadline) co_return fail(EIO, "no node that has its data answers");
    co_await cluster_.loop().sleep(backoff.next());
  }
}

Async<Bytes> ReplicaReader::assemble(const Extent& extent, const ReplicaLocations& locations,
                                     const FromStore& from_store) {
  std::string joined;
  // One that no record has is drained, or is a spill that this node has yet to commit.
  const auto add_unrecorded = [&](uint64_t end) -> Async<> {
    const uint64_t from = extent.blob_offset + joined.size();
    if (from >= end) co_return Result<>{};
    Result<Bytes> bytes = fail(ENOENT);
    if (extent.holder == kSpilled) bytes = co_await spills_.read(extent.blob, from, end - from);
    if (failed_with(bytes, ENOENT) && from_store && !locations.parts().empty())
      bytes = co_await from_store(extent.offset + joined.size(), end - from);
    if (!bytes) co_return Failure(bytes.error());
    joined += bytes->view;
    co_return Result<>{};
  };
  for (const ReplicaLocations::Part& part : locations.parts()) {
    CO_TRY(co_await add_unrecorded(part.block().offset()));
    const Extent wanted = within_blob(extent, part.block().offset(), end_of(part.block()));
    CO_LET(const Bytes bytes, co_await read_part(part, wanted, !from_store));
    joined += bytes.view;
  }
  CO_TRY(co_await add_unrecorded(extent.blob_offset + extent.length));
  co_return Bytes::from(std::move(joined));
}

// EAGAIN if the sequencer may soon know better.
Async<Bytes> ReplicaReader::read_part(const ReplicaLocations::Part& part, const Extent& extent,
                                      bool for_upload) {
  if (part.lost()) co_return lost();
  for (const uint32_t rank : part.ranks()) {
    auto bytes = co_await read_from(Rank{rank}, extent);
    if (bytes) co_return bytes;
  }
  if (extent.holder != kSpilled) co_return fail(EAGAIN);

  const BlockChecksum& block = part.block();
  const auto bytes = co_await spills_.read(extent.blob, block.offset(), block.length());
  if (!bytes && bytes.error().code != ENOENT) co_return bytes;
  if (bytes && checksum(bytes->view) == block.checksum())
    co_return Bytes{bytes->owner, bytes->view.substr(extent.blob_offset - block.offset(), extent.length)};
  CO_LET(const ReplicaLocations now, co_await locate(extent, for_upload));
  co_return now.parts().empty() ? fail(EAGAIN) : lost();
}

}  // namespace cistern::fs
