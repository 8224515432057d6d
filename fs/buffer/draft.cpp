#include "fs/buffer/draft.hpp"

namespace cistern {
namespace {

Piece range(uint64_t offset, uint64_t end) {
  return {.offset = offset, .length = end - offset, .blob_offset = offset};
}

uint64_t uncovered(const Layout& layout, uint64_t offset, uint64_t end) {
  uint64_t bytes = end - offset;
  for (const Piece& piece : layout.pieces(offset, end)) bytes -= piece.clipped(offset, end).length;
  return bytes;
}

}  // namespace

Result<Piece> Draft::write(uint64_t offset, std::string_view data) {
  prepare_blob(offset, offset + data.size());
  auto file = descriptor_;
  if (!file) {
    LET(file, blob_->file.open());
    descriptor_ = keep_open(file);
  }
  TRY(reserve(offset, offset + data.size()));
  TRY(write_to_blob(*file, offset, data));
  buffer_.spell().note_write(Clock::now());
  if (patch_blobs_.empty() || patch_blobs_.back() != blob_) patch_blobs_.push_back(blob_);
  if (unsynced_.empty() || unsynced_.back().lock() != blob_) unsynced_.push_back(blob_);
  return Piece{offset, data.size(), buffer_.rank(), blob_->id, offset};
}

Result<> Draft::write_to_blob(const Descriptor& file, uint64_t offset, std::string_view data) {
  const uint64_t end = offset + data.size();
  TRY(sealer_.open(blob_->id, offset, end, [&](uint64_t from, uint64_t length) -> Result<std::string> {
    std::string bytes(length, '\0');
    TRY(file.read_at(bytes, from));
    return bytes;
  }));
  auto written = file.write_at(data, offset);
  if (written) return written;
  if (is_out_of_space(written.error())) buffer_.store().note_full_disk();
  for (const Piece& old : patch_.pieces(offset, end)) {
    if (old.blob == blob_->id) spoilt_.put(old.clipped(offset, end));
  }
  return written;
}

void Draft::add(const Piece& piece, std::string_view data, bool append) {
  if (unfrozen_bytes_ == 0) began_ = Clock::now();
  sealer_.add(piece.blob, piece.blob_offset, data);
  const auto fresh = static_cast<int64_t>(uncovered(patch_, piece.offset, piece.end()));
  unfrozen_bytes_ += fresh;
  if (piece.holder != kSpilled) local_bytes_ += fresh;
  buffer_.count_unfrozen(fresh);
  patch_.put(piece);
  spoilt_.erase(piece.offset, piece.end());
  only_appends_ = only_appends_ && append;
}

void Draft::prepare_blob(uint64_t offset, uint64_t end) {
  if (!blob_) blob_ = last_blob_.lock();
  // What has drained of a growing file can be evicted only a blob at a time.
  if (!blob_ || !frozen_.pieces(offset, end).empty() || frozen_bytes_ > buffer_.store().capacity() / 8) {
    leave_blob();
    last_blob_ = blob_ = buffer_.make_blob();
  }
}

Result<> Draft::reserve(uint64_t offset, uint64_t end) {
  const Piece blocks = range(offset - offset % in_whole_blocks(1), in_whole_blocks(end));
  const uint64_t needed = uncovered(reserved_, blocks.offset, blocks.end());
  if (!buffer_.store().reserve(needed, Use::kUndrained)) return fail(ENOSPC);
  blob_->file.charge(needed);
  reserved_.put(blocks);
  return {};
}

void Draft::leave_blob() {
  rest();
  last_blob_.reset();
  frozen_ = reserved_ = {};
  frozen_bytes_ = 0;
}

void Draft::rest() {
  blob_.reset();
  descriptor_.reset();
}

void Draft::truncate(uint64_t size) {
  patch_.truncate(size);
  only_appends_ = false;
  touch(file_time_now());
  spoilt_.erase(size, UINT64_MAX);
  if (size > 0) return;
  sealer_ = {};
  leave_blob();
  patch_blobs_.clear();
}

void Draft::reshape(const Layout& patch) {
  patch_.apply(patch);
  only_appends_ = false;
  touch(file_time_now());
}

void Draft::touch(FileTime time) {
  dirty_ = true;
  mtime_ = time;
}

void Draft::lay_over(Layout& content) {
  if (only_appends_ && !patch_.changes_nothing() && patch_.pieces().front().offset != content.size()) {
    patch_.move_to(content.size());
    leave_blob();  // Its offsets are no longer the file's.
  }
  content.apply(patch_);
}

Draft::Frozen Draft::freeze() {
  std::vector<Seal> seals = sealer_.take();
  const auto last = last_blob_.lock();
  for (const Seal& seal : seals) {
    const auto blob = buffer_.find(BlobId{seal.blob()});
    if (blob) blob->add_seal(seal);
    if (!blob || blob != last) continue;
    frozen_.put(range(seal.offset(), end_of(seal)));
    frozen_bytes_ += seal.length();
  }
  const Freeze freeze = buffer_.freeze(std::exchange(patch_blobs_, {}), seals, patch_.stored_bytes());
  buffer_.count_unfrozen(-std::exchange(unfrozen_bytes_, 0));
  local_bytes_ = 0;
  dirty_ = false;
  return {std::exchange(patch_, {}),          std::move(seals), freeze,
          std::exchange(only_appends_, true), mtime_,           Clock::now() - began_};
}

void Draft::discard() {
  leave_blob();
  patch_ = spoilt_ = {};
  patch_blobs_.clear();
  sealer_ = {};
  buffer_.count_unfrozen(-std::exchange(unfrozen_bytes_, 0));
  local_bytes_ = 0;
  dirty_ = false;
  only_appends_ = true;
}

Blobs Draft::take_unsynced() {
  Blobs blobs;
  for (const auto& written : std::exchange(unsynced_, {})) {
    if (auto blob = written.lock()) blobs.push_back(std::move(blob));
  }
  return blobs;
}

}  // namespace cistern
