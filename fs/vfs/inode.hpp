#pragma once

#include "fs/buffer/draft.hpp"
#include "fs/cache/read_ahead.hpp"
#include "fs/vfs/kernel.hpp"
#include "fs/vfs/write_session.hpp"

namespace cistern {

// The state of a file that this node has written.
struct WriteState {
  WriteState(Buffer& buffer, Loop& loop) : draft(buffer), turn(loop, 1) {}

  Draft draft;
  // Held from a freeze until its record is in the journal.
  Semaphore turn;
  bool freezing = false;
  size_t writers = 0;
  // The last version, while no close or sync has confirmed it.
  Seq unconfirmed = 0;
  // Sticky: written bytes were lost.
  std::optional<Error> failure;
  WriteSession session{Clock::now(), false, false};
};

// An object as this node sees it. `mutex` guards all but the ids.
struct Inode {
  Inode(NodeId node_id, Entry first);

  const NodeId node;
  const FileId id;
  mutable std::mutex mutex;
  // Without extents, which are in `content`.
  Entry entry;
  Layout content;
  // The content with this node's draft on top; empty if that is the same.
  std::optional<Layout> drafted;
  std::unique_ptr<WriteState> writing;

  size_t handles = 0;
  // Keeps the local bytes of an open file, even once it is deleted.
  Blobs pins;
  // The version that the kernel's cached pages belong to.
  Seq pages_seq;
  // All of an inode's handles must agree on whether the kernel reads a local file by itself.
  struct Passthrough {
    int id;
    Seq content_seq;
    std::shared_ptr<const void> pin;
  };
  std::optional<Passthrough> passthrough;
  // The kernel has been sent to another inode for the same object.
  bool superseded = false;
  // Another node has taken its name away, and the kernel has not looked it up since.
  bool name_outdated = false;

  // The rest need the lock held.
  [[nodiscard]] const Layout& view() const { return drafted ? *drafted : content; }
  [[nodiscard]] bool has_unjournaled_writes() const {
    return writing && (writing->draft.dirty() || writing->freezing);
  }
  // Ignores an entry older than the present one.
  void absorb(const Entry& newer);
  void lay_draft_over_content();
  void pin_local_blobs(const Buffer& buffer);
};
using InodePtr = std::shared_ptr<Inode>;

// One `open`. Its inode's mutex guards it.
struct Handle {
  InodePtr inode;
  bool writes = false;
  // The version for which the kernel was told to drop its pages, if it was.
  std::optional<Seq> dropped_pages_for;
  // Whether anything was written through it, and the version at its last FLUSH.
  bool wrote = false;
  Seq flushed = 0;
  ReadAhead read_ahead;
  // Keeps the cache's file open, and with it the disk's own read-ahead.
  std::shared_ptr<const Descriptor> last_file;
};
using HandlePtr = std::shared_ptr<Handle>;

}  // namespace cistern
