#include "fs/vfs/reader.hpp"

#include <sys/stat.h>

#include "fs/vfs/source_keys.hpp"

namespace cistern {

Reader::Reader(Loop& loop, InodeTable& inodes, Freshness& freshness, Buffer& buffer, Retriever& retriever,
               ChunkIndex& index, Fetcher& fetcher)
    : loop_(loop),
      inodes_(inodes),
      freshness_(freshness),
      buffer_(buffer),
      retriever_(retriever),
      index_(index),
      fetcher_(fetcher) {}

std::vector<Reader::Part> Reader::parts_of(const Inode& inode, uint64_t from, uint64_t to) {
  const Layout& layout = inode.view();
  std::vector<Part> parts;
  to = std::min(to, layout.size());
  if (from >= to) return parts;
  const auto extend = [&](Part::Kind kind, SourceKey key, const Piece& source, uint64_t end) {
    for (end = std::min(end, to); from < end; from += parts.back().size) {
      const uint64_t left_in_chunk = kChunkSize - (from - source.offset) % kChunkSize;
      parts.push_back({kind, key, source, from, std::min(end - from, left_in_chunk)});
    }
  };
  const auto extend_to_piece = [&](uint64_t end) {
    const Stamp& base = inode.entry.base();
    extend(Part::Kind::kBase, base_key(inode.entry), {.length = base.size()},
           std::min(end, layout.kept().value_or(0)));
    extend(Part::Kind::kZeros, {}, {}, end);
  };
  for (const Piece& piece : layout.pieces(from, to)) {
    extend_to_piece(piece.offset);
    extend(piece.is_hole() ? Part::Kind::kZeros : Part::Kind::kPiece, piece_key(piece), piece, piece.end());
  }
  extend_to_piece(to);
  return parts;
}

std::optional<Slice> Reader::find_here(const Part& part) {
  if (part.kind == Part::Kind::kZeros) return Slice{.size = part.size};
  if (part.kind == Part::Kind::kPiece && part.source.holder == buffer_.rank()) {
    if (auto slice = buffer_.slice(part.source.clipped(part.offset, part.offset + part.size))) return *slice;
  }
  const auto chunk = index_.find(part.chunk());
  if (!chunk) return std::nullopt;
  if (!chunk->file && part.ends_chunk()) index_.passed(part.chunk());
  return part.within(*chunk);
}

std::optional<Slices> Reader::read_here(Handle& handle, uint64_t offset, size_t size) {
  Inode& inode = *handle.inode;
  std::unique_lock lock(inode.mutex);
  if (handle.dropped_pages_for) inode.pages_version = *std::exchange(handle.dropped_pages_for, std::nullopt);
  const auto parts = parts_of(inode, offset, offset + size);
  const SourceKey base = base_key(inode.entry);
  const auto [ahead_from, ahead_to] = handle.read_ahead.advance(offset, size);
  const auto ahead = parts_of(inode, ahead_from, ahead_to);
  lock.unlock();

  read_ahead(handle.inode, ahead);
  Slices slices;
  for (const Part& part : parts) {
    auto slice = find_here(part);
    if (!slice) return std::nullopt;
    slices.push_back(std::move(*slice));
  }
  lock.lock();
  if (base_key(inode.entry) != base) return std::nullopt;
  inode.served = true;
  if (!slices.empty() && slices.back().file) handle.last_file = slices.back().file;
  for (const Slice& slice : slices) local_bytes_ += slice.size;
  return slices;
}

void Reader::read_ahead(const InodePtr& inode, const std::vector<Part>& parts) {
  for (const Part& part : parts) {
    if (part.kind == Part::Kind::kZeros || index_.contains(part.chunk())) continue;
    if (part.kind == Part::Kind::kPiece && in_buffer(part.source)) continue;
    loop_.spawn([this, inode, part]() -> Task<> { std::ignore = co_await fetch(*inode, part); });
  }
}

Async<Slices> Reader::read(InodePtr inode, uint64_t offset, size_t size) {
  constexpr int kMostAttempts = 8;
  std::unique_lock lock(inode->mutex);
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const auto parts = parts_of(*inode, offset, offset + size);
    const SourceKey base = base_key(inode->entry);
    const auto state = [&] {
      return std::tuple(inode->version, inode->entry.ctime(), base_key(inode->entry));
    };
    const auto before = state();
    lock.unlock();
    Slices slices(parts.size());
    const auto fetched = co_await for_each_concurrently(loop_, parts.size(), 8, [&](size_t index) -> Async<> {
      CO_LET(slices[index], co_await fetch(*inode, parts[index]));
      co_return Result<>{};
    });
    if (failed_with(fetched, ENODATA)) {
      lock.lock();
      co_return fail(EIO, "can't read {}: {}", printable(inode->entry.name()), fetched.error().text());
    }
    if (!fetched && fetched.error().code != ESTALE) co_return Failure(fetched.error());
    if (!fetched) CO_TRY(co_await freshness_.recheck(inode));
    lock.lock();
    if (fetched && base_key(inode->entry) == base) {
      inode->served = true;
      co_return slices;
    }
    if (state() == before && (inode->superseded || attempt > 0)) break;
  }
  co_return fail(ESTALE, "{} has changed on the backing store while it was open",
                 printable(inode->entry.name()));
}

Async<Slice> Reader::fetch(const Inode& inode, const Part& part) {
  if (auto slice = find_here(part)) co_return std::move(*slice);
  Source source;
  source.set_key(raw(part.key));
  source.set_size(part.source.length);
  source.set_file_offset(part.source.offset);
  *source.mutable_chain() = inodes_.chain(inode);
  if (part.kind == Part::Kind::kBase && base_key(source.chain().links(0)) != part.key) co_return fail(ESTALE);
  const Retriever::FromStore from_store = [&](uint64_t offset, uint64_t length) -> Async<Bytes> {
    Source drained = source;
    drained.set_file_offset(offset);
    drained.set_size(length);
    co_return co_await fetcher_.read_backing(drained, 0);
  };
  Fetcher::FromWriter from_writer;
  if (part.kind == Part::Kind::kPiece) {
    source.mutable_chain()->mutable_links(0)->clear_base();
    from_writer = [&](uint64_t offset, uint64_t length) -> Async<Bytes> {
      const uint64_t start = part.source.offset + offset;
      const Piece wanted = part.source.clipped(start, start + length);
      co_return co_await retriever_.read(wanted, from_store);
    };
  }
  CO_LET(const Slice chunk, co_await fetcher_.get(source, part.chunk().index, from_writer));
  co_return part.within(chunk);
}

bool Reader::in_buffer(const Piece& piece) const {
  return piece.holder == buffer_.rank() && buffer_.find(piece.blob);
}

std::optional<Slice> Reader::whole_file(const Inode& inode) {
  const Layout& layout = inode.view();
  const auto pieces = layout.pieces();
  Slice whole;
  if (pieces.empty() && layout.kept() == layout.size()) {
    whole.file = index_.hand_out(base_key(inode.entry));
  } else if (pieces.size() == 1 && pieces[0].length == layout.size() && !pieces[0].is_hole()) {
    if (pieces[0].holder == buffer_.rank()) whole = buffer_.slice(pieces[0]).value_or(Slice());
    if (!whole.file) whole.file = index_.hand_out(piece_key(pieces[0]));
  }
  struct stat status{};
  if (!whole.file || whole.file_offset != 0 || ::fstat(whole.file->get(), &status) != 0 ||
      std::cmp_not_equal(status.st_size, layout.size())) {
    return std::nullopt;
  }
  return whole;
}

}  // namespace cistern
