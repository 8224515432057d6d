#pragma once

#include "fs/buffer/buffer.hpp"
#include "fs/buffer/sealer.hpp"

namespace cistern {

// What this node has written to one file since it last froze it. Not thread-safe.
class Draft {
 public:
  struct Frozen {
    Layout patch;
    std::vector<Seal> seals;
    Freeze freeze{};
    bool append = false;
    FileTime mtime = 0;
    // Since it was first written to.
    Duration age{};
  };

  explicit Draft(Buffer& buffer) : buffer_(buffer) {}
  Draft(const Draft&) = delete;
  ~Draft() { buffer_.count_unfrozen(-unfrozen_bytes_); }

  [[nodiscard]] bool dirty() const { return dirty_; }
  [[nodiscard]] FileTime mtime() const { return mtime_; }
  // Whether such a change would join others of the other kind. Appends then lose their claim to the end.
  [[nodiscard]] bool would_mix(bool append) const {
    return !patch_.changes_nothing() && only_appends_ != append;
  }

  // Whether its record would be too large if it grew further; or, `for_peers`, too large for one to take.
  [[nodiscard]] bool is_full(bool for_peers) const {
    return sealer_.size() >= kMostSeals ||
           (for_peers && local_bytes_ > 0 &&
            local_bytes_ >= std::min(buffer_.store().capacity() / 4, kMostBytesForAPeer));
  }
  // A write that failed has spoilt bytes that were written earlier, and has yet to be repeated.
  [[nodiscard]] bool is_spoilt() const { return !spoilt_.pieces().empty(); }

  // Stores bytes, to be `add`ed. ENOSPC if the buffer is full. After any error they may go to a spill
  // instead.
  Result<Piece> write(uint64_t offset, std::string_view data);
  void add(const Piece& piece, std::string_view data, bool append);
  void truncate(uint64_t size);
  // Lays a patch that has no bytes of its own over it: holes, or a greater size.
  void reshape(const Layout& patch);
  // Makes a version of a file that nothing was written to.
  void touch(FileTime time);
  // Lays the draft over `content`. Appends follow its end, if other nodes have moved that.
  void lay_over(Layout& content);

  Frozen freeze();
  void discard();
  // The blobs written since the last call.
  Blobs take_unsynced();
  // Lets go of the blob between writers. The next one carries on in it if it is still there, so that a log
  // that is reopened for every line stays one extent.
  void rest();
  // The same, and the next write begins a new one.
  void leave_blob();

 private:
  static constexpr size_t kMostSeals = 100'000;
  static constexpr uint64_t kMostBytesForAPeer = uint64_t{1} << 30U;

  Result<> write_to_blob(const Descriptor& file, uint64_t offset, std::string_view data);

  void prepare_blob(uint64_t offset, uint64_t end);
  Result<> reserve(uint64_t offset, uint64_t end);

  Buffer& buffer_;
  Layout patch_;
  Blobs patch_blobs_;
  Sealer sealer_;
  Layout spoilt_;
  bool dirty_ = false;
  bool only_appends_ = true;
  FileTime mtime_ = 0;
  Instant began_;
  int64_t unfrozen_bytes_ = 0;
  // Of those, what has not spilled.
  uint64_t local_bytes_ = 0;
  std::vector<std::weak_ptr<Blob>> unsynced_;

  std::weak_ptr<Blob> last_blob_;
  std::shared_ptr<Blob> blob_;
  std::shared_ptr<const Descriptor> descriptor_;
  // Ranges of that blob.
  Layout frozen_;
  Layout reserved_;
  uint64_t frozen_bytes_ = 0;
};

}  // namespace cistern
