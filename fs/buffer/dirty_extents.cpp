#include "fs/buffer/dirty_extents.hpp"

namespace cistern::fs {
namespace {

// With several disks, a large file moves on to the next after this much.
constexpr uint64_t kStripe = uint64_t{256} << 20U;
// A file's size is unknown until it is closed, so its first few writes go into a pack if they are short.
constexpr uint64_t kLargestPacked = 128 << 10U;
constexpr uint8_t kMaxPackedWrites = 4;

Extent range(uint64_t offset, uint64_t end) {
  return {.offset = offset, .length = end - offset, .blob_offset = offset};
}

uint64_t uncovered(const Layout& layout, uint64_t offset, uint64_t end) {
  uint64_t bytes = end - offset;
  for (const Extent& extent : layout.extents(offset, end)) bytes -= extent.clipped(offset, end).length;
  return bytes;
}

}  // namespace

BlobWrite DirtyExtents::begin_write(uint64_t offset, uint64_t length) {
  prepare_blob(offset, offset + length);
  const Extent blocks = range(offset - offset % in_whole_blocks(1), in_whole_blocks(offset + length));
  writing_to_ = blob_.get();
  const bool may_pack =
      offset + length <= kLargestPacked && packed_writes_ < kMaxPackedWrites && reserved_bytes_ == 0;
  return {offset,      blob_,
          descriptor_, std::exchange(checksummer_, {}),
          blocks,      uncovered(reserved_, blocks.offset, blocks.end()),
          may_pack};
}

std::optional<Extent> DirtyExtents::end_write(BlobWrite write, uint64_t length, bool has_worked) {
  const bool has_moved = std::exchange(writing_to_, nullptr) != write.blob.get();
  checksummer_ = std::move(write.checksummer);
  if (has_moved) {
    leave_blob();
    last_blob_ = blob_ = write.blob;
  }
  if (blob_ == write.blob) descriptor_ = std::move(write.descriptor);
  if (blob_ == write.blob && write.has_reserved) {
    reserved_.put(write.blocks);
    reserved_bytes_ += write.unreserved;
  }
  const uint64_t end = write.offset + length;
  if (!has_worked) {
    for (const Extent& old : patch_.extents(write.offset, end)) {
      if (write.has_begun && old.blob == write.blob->id) spoilt_.put(old.clipped(write.offset, end));
    }
    return std::nullopt;
  }
  buffer_.activity().note_write(Clock::now());
  const auto [blob, blob_offset] = write.packed.value_or(Buffer::PackedRange{write.blob, write.offset});
  if (write.packed) ++packed_writes_;
  hold(blob);
  return Extent{write.offset, length, buffer_.rank(), blob->id, blob_offset};
}

void DirtyExtents::hold(const std::shared_ptr<Blob>& blob) {
  if (patch_blobs_.empty() || patch_blobs_.back() != blob) patch_blobs_.push_back(blob);
  if (unsynced_.empty() || unsynced_.back().lock() != blob) unsynced_.push_back(blob);
}

void DirtyExtents::adopt(const std::shared_ptr<Blob>& blob, const Extent& extent, std::string_view data,
                         bool append) {
  hold(blob);
  place(extent, append);
  sum(extent, data);
}

void DirtyExtents::place(const Extent& extent, bool append) {
  if (uncommitted_bytes_ == 0) began_ = Clock::now();

  const auto fresh = static_cast<int64_t>(uncovered(patch_, extent.offset, extent.end()));
  uncommitted_bytes_ += fresh;
  if (extent.holder != kSpilled) local_bytes_ += fresh;
  buffer_.count_uncommitted(fresh);
  patch_.put(extent);
  spoilt_.erase(extent.offset, extent.end());
  only_appends_ = only_appends_ && append;
}

void DirtyExtents::prepare_blob(uint64_t offset, uint64_t end) {
  if (!blob_) blob_ = last_blob_.lock();
  // What has drained of a growing file can be evicted only a blob at a time.
  if (!blob_ || !committed_.extents(offset, end).empty() ||
      committed_bytes_ > blob_->file.disk().capacity() / 8 ||
      (buffer_.disks().for_new().size() > 1 && reserved_bytes_ >= kStripe)) {
    leave_blob();
    last_blob_ = blob_ = buffer_.make_blob();
  }
}

void DirtyExtents::leave_blob() {
  rest();
  last_blob_.reset();
  committed_ = reserved_ = {};
  committed_bytes_ = reserved_bytes_ = 0;
}

void DirtyExtents::rest() {
  blob_.reset();
  descriptor_.reset();
}

void DirtyExtents::truncate(uint64_t size) {
  patch_.truncate(size);
  only_appends_ = false;
  touch(file_time_now());
  spoilt_.erase(size, UINT64_MAX);
  // A write that is under way has the checksums, which must keep their blobs.
  if (size > 0 || is_writing()) return;
  checksummer_ = {};
  packed_writes_ = 0;
  leave_blob();
  patch_blobs_.clear();
}

void DirtyExtents::reshape(const Layout& patch) {
  patch_.apply(patch);
  only_appends_ = false;
  touch(file_time_now());
}

void DirtyExtents::touch(FileTime time) {
  has_changes_ = true;
  mtime_ = time;
}

void DirtyExtents::lay_over(Layout& content) {
  if (only_appends_ && !patch_.changes_nothing() && patch_.extents().front().offset != content.size()) {
    patch_.move_to(content.size());
    leave_blob();  // Its offsets are no longer the file's.
  }
  content.apply(patch_);
}

DirtyExtents::Committed DirtyExtents::commit() {
  INVARIANT(!is_writing());
  std::vector<BlockChecksum> blocks = checksummer_.take();
  const auto last = last_blob_.lock();
  for (const BlockChecksum& block : blocks) {
    const auto blob = buffer_.find(BlobId{block.blob()});
    if (blob) blob->add_block(block);
    if (!blob || blob != last) continue;
    committed_.put(range(block.offset(), end_of(block)));
    committed_bytes_ += block.length();
  }
  const CommitId commit_id = buffer_.commit(std::exchange(patch_blobs_, {}), blocks, patch_.stored_bytes());
  buffer_.count_uncommitted(-std::exchange(uncommitted_bytes_, 0));
  local_bytes_ = 0;
  has_changes_ = false;
  return {std::exchange(patch_, {}), std::move(blocks), commit_id, std::exchange(only_appends_, true), mtime_,
          Clock::now() - began_};
}

void DirtyExtents::discard() {
  leave_blob();
  patch_ = spoilt_ = {};
  patch_blobs_.clear();
  checksummer_ = {};
  buffer_.count_uncommitted(-std::exchange(uncommitted_bytes_, 0));
  local_bytes_ = 0;
  has_changes_ = false;
  only_appends_ = true;
}

Blobs DirtyExtents::take_unsynced() {
  Blobs blobs;
  for (const auto& written : std::exchange(unsynced_, {})) {
    if (auto blob = written.lock()) blobs.push_back(std::move(blob));
  }
  return blobs;
}

}  // namespace cistern::fs
