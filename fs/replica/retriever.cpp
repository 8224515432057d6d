#include "fs/replica/retriever.hpp"

#include "transport/bytes/checksum.hpp"

namespace cistern {
namespace {

// The part of `piece` that lies in a range of its blob.
Piece within_blob(const Piece& piece, uint64_t from, uint64_t to) {
  const auto in_file = [&](uint64_t offset) {
    return piece.offset + std::max(offset, piece.blob_offset) - piece.blob_offset;
  };
  return piece.clipped(in_file(from), in_file(to));
}

Failure lost() { return fail(ErrorKind::kDataLost, "no intact copy of its data is left"); }

}  // namespace

Async<Bytes> Retriever::read_from(Rank rank, const Piece& piece) {
  if (rank == cluster_.self()) co_return co_await buffer_.read(piece);
  ReadExtent request;
  *request.mutable_extent() = to_extent(piece);
  CO_LET(Bytes bytes, co_await cluster_.call<Bytes>(rank, request, cluster_.patience()));
  if (bytes.size() != piece.length) co_return fail(EPROTO);
  co_return bytes;
}

Async<Bytes> Retriever::read(Piece piece, FromStore from_store) {
  if (piece.holder != kSpilled) {
    auto bytes = co_await read_from(piece.holder, piece);
    if (bytes) co_return bytes;
  }
  FindKeepers request;
  *request.mutable_extent() = to_extent(piece);
  // Whoever has it may be about to be excluded, or to come back; or it may drain meanwhile.
  const Instant deadline = Clock::now() + cluster_.patience();
  for (Backoff backoff(1ms, 200ms);;) {
    CO_LET(const Keepers keepers, co_await cluster_.call_sequencer<Keepers>(request));
    auto bytes = co_await assemble(piece, keepers, from_store);
    if (!failed_with(bytes, EAGAIN)) co_return bytes;
    if (Clock::now() > deadline) co_return fail(EIO, "no node that has its data answers");
    co_await cluster_.loop().sleep(backoff.next());
  }
}

Async<Bytes> Retriever::assemble(const Piece& piece, const Keepers& keepers, const FromStore& from_store) {
  std::string joined;
  // One that no record has is drained, or is a spill that this node has yet to freeze.
  const auto add_unrecorded = [&](uint64_t end) -> Async<> {
    const uint64_t from = piece.blob_offset + joined.size();
    if (from >= end) co_return Result<>{};
    Result<Bytes> bytes = fail(ENOENT);
    if (piece.holder == kSpilled) bytes = co_await spills_.read(piece.blob, from, end - from);
    if (failed_with(bytes, ENOENT) && from_store && !keepers.parts().empty())
      bytes = co_await from_store(piece.offset + joined.size(), end - from);
    if (!bytes) co_return Failure(bytes.error());
    joined += bytes->view;
    co_return Result<>{};
  };
  for (const Keepers::Part& part : keepers.parts()) {
    CO_TRY(co_await add_unrecorded(part.seal().offset()));
    const Piece wanted = within_blob(piece, part.seal().offset(), end_of(part.seal()));
    CO_LET(const Bytes bytes, co_await read_part(part, wanted));
    joined += bytes.view;
  }
  CO_TRY(co_await add_unrecorded(piece.blob_offset + piece.length));
  co_return Bytes::from(std::move(joined));
}

// EAGAIN if the sequencer may soon know better.
Async<Bytes> Retriever::read_part(const Keepers::Part& part, const Piece& piece) {
  if (part.lost()) co_return lost();
  for (const uint32_t rank : part.ranks()) {
    auto bytes = co_await read_from(Rank{rank}, piece);
    if (bytes) co_return bytes;
  }
  if (piece.holder != kSpilled) co_return fail(EAGAIN);

  const Seal& seal = part.seal();
  const auto bytes = co_await spills_.read(piece.blob, seal.offset(), seal.length());
  if (!bytes && bytes.error().code != ENOENT) co_return bytes;
  if (bytes && checksum(bytes->view) == seal.checksum())
    co_return Bytes{bytes->owner, bytes->view.substr(piece.blob_offset - seal.offset(), piece.length)};
  FindKeepers request;
  *request.mutable_extent() = to_extent(piece);
  CO_LET(const Keepers now, co_await cluster_.call_sequencer<Keepers>(request));
  co_return now.parts().empty() ? fail(EAGAIN) : lost();
}

}  // namespace cistern
