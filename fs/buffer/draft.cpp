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

Result<Piece> Draft::write(uint64_t offset, std::span<const char> data, bool append) {
  const uint64_t end = offset + data.size();
  TRY(prepare_blob(offset, end));
  TRY(reserve(offset, end));
  TRY(descriptor_->write_at(data, offset));

  const auto fresh = static_cast<int64_t>(uncovered(patch_, offset, end));
  unfrozen_bytes_ += fresh;
  buffer_.count_unfrozen(fresh);
  const Piece piece{offset, data.size(), buffer_.rank(), blob_->id, offset};
  patch_.put(piece);
  if (patch_blobs_.empty() || patch_blobs_.back() != blob_) patch_blobs_.push_back(blob_);
  if (unsynced_.empty() || unsynced_.back().lock() != blob_) unsynced_.push_back(blob_);
  only_appends_ = only_appends_ && append;
  touch(file_time_now());
  return piece;
}

Result<> Draft::prepare_blob(uint64_t offset, uint64_t end) {
  if (!blob_) blob_ = last_blob_.lock();
  // What has drained of a growing file can be evicted only a blob at a time.
  if (!blob_ || !frozen_.pieces(offset, end).empty() || frozen_bytes_ > buffer_.store().capacity() / 8) {
    leave_blob();
    last_blob_ = blob_ = buffer_.make_blob();
  }
  if (!descriptor_) {
    LET(descriptor_, blob_->file.open());
  }
  return {};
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
  if (size > 0) return;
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
  for (const Piece& piece : patch_.pieces()) {
    if (const auto blob = last_blob_.lock(); blob && piece.blob == blob->id) {
      frozen_.put(range(piece.blob_offset, piece.blob_offset + piece.length));
      frozen_bytes_ += piece.length;
    }
  }
  const Freeze freeze = buffer_.freeze(std::exchange(patch_blobs_, {}), patch_.stored_bytes());
  buffer_.count_unfrozen(-std::exchange(unfrozen_bytes_, 0));
  dirty_ = false;
  return {std::exchange(patch_, {}), freeze, std::exchange(only_appends_, true), mtime_};
}

Blobs Draft::take_unsynced() {
  Blobs blobs;
  for (const auto& written : std::exchange(unsynced_, {})) {
    if (auto blob = written.lock()) blobs.push_back(std::move(blob));
  }
  return blobs;
}

}  // namespace cistern
