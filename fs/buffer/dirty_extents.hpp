#pragma once

#include "fs/buffer/blob_write.hpp"
#include "fs/buffer/block_checksummer.hpp"
#include "fs/buffer/buffer.hpp"

namespace cistern::fs {

// What this node has written to one file since it last committed it. Not thread-safe.
class DirtyExtents {
 public:
  struct Committed {
    Layout patch;
    std::vector<BlockChecksum> blocks;
    CommitId commit_id{};
    bool append = false;
    FileTime mtime = 0;
    // Since it was first written to.
    Duration age{};
  };

  explicit DirtyExtents(Buffer& buffer) : buffer_(buffer) {}
  DirtyExtents(const DirtyExtents&) = delete;
  ~DirtyExtents() { buffer_.count_uncommitted(-uncommitted_bytes_); }

  [[nodiscard]] bool has_changes() const { return has_changes_; }
  [[nodiscard]] FileTime mtime() const { return mtime_; }
  [[nodiscard]] const Layout& patch() const { return patch_; }
  [[nodiscard]] bool only_appends() const { return only_appends_; }
  // Whether such a change would join others of the other kind. Appends then lose their claim to the end.
  [[nodiscard]] bool would_mix(bool append) const {
    return !patch_.changes_nothing() && only_appends_ != append;
  }

  // Whether its record would be too large if it grew further; or, `for_peers`, too large for one to take.
  [[nodiscard]] bool is_full(bool for_peers) const {
    return checksummer_.size() >= kMaxBlocks ||
           (for_peers && local_bytes_ > 0 &&
            local_bytes_ >= std::min(buffer_.disks().capacity() / 4, kMaxBytesForAPeer));
  }
  // A write that failed has spoilt bytes that were written earlier, and has yet to be repeated.
  [[nodiscard]] bool is_spoilt() const { return !spoilt_.extents().empty(); }

  // Around `BlobWrite::run`, for one write at a time. Nothing may be committed or added in between. The bytes
  // are then to be `place`d and `sum`med; or, after any error, they may go to a spill instead.
  BlobWrite begin_write(uint64_t offset, uint64_t length);
  std::optional<Extent> end_write(BlobWrite write, uint64_t length, bool has_worked);
  [[nodiscard]] bool is_writing() const { return writing_to_ != nullptr; }
  void place(const Extent& extent, bool append);
  void sum(const Extent& extent, std::string_view data) {
    checksummer_.add(extent.blob, extent.blob_offset, data);
  }
  // Both, for bytes that an earlier daemon has put into `blob`. They can be read once they are committed.
  void adopt(const std::shared_ptr<Blob>& blob, const Extent& extent, std::string_view data, bool append);
  void truncate(uint64_t size);
  // Lays a patch that has no bytes of its own over it: holes, or a greater size.
  void reshape(const Layout& patch);
  // Makes a version of a file that nothing was written to.
  void touch(FileTime time);
  // Lays the dirty data over `content`. Appends follow its end, if other nodes have moved that.
  void lay_over(Layout& content);

  Committed commit();
  void discard();
  // The blobs written since the last call.
  Blobs take_unsynced();
  // Lets go of the blob between writers. The next one carries on in it if it is still there, so that a log
  // that is reopened for every line stays one extent.
  void rest();
  // The same, and the next write begins a new one.
  void leave_blob();

 private:
  static constexpr size_t kMaxBlocks = 100'000;
  static constexpr uint64_t kMaxBytesForAPeer = uint64_t{1} << 30U;

  void hold(const std::shared_ptr<Blob>& blob);
  void prepare_blob(uint64_t offset, uint64_t end);

  Buffer& buffer_;
  Layout patch_;
  Blobs patch_blobs_;
  BlockChecksummer checksummer_;
  Layout spoilt_;
  bool has_changes_ = false;
  bool only_appends_ = true;
  FileTime mtime_ = 0;
  Instant began_;
  int64_t uncommitted_bytes_ = 0;
  // Of those, what has not spilled.
  uint64_t local_bytes_ = 0;
  std::vector<std::weak_ptr<Blob>> unsynced_;

  std::weak_ptr<Blob> last_blob_;
  std::shared_ptr<Blob> blob_;
  const Blob* writing_to_ = nullptr;
  std::shared_ptr<const UniqueFd> descriptor_;
  // Ranges of that blob.
  Layout committed_;
  Layout reserved_;
  uint64_t committed_bytes_ = 0;
  uint64_t reserved_bytes_ = 0;
  // Since it was last empty.
  uint8_t packed_writes_ = 0;
};

}  // namespace cistern::fs
