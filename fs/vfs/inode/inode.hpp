#pragma once

#include "fs/buffer/dirty_extents.hpp"
#include "fs/buffer/spills.hpp"
#include "fs/bypass/grant.hpp"
#include "fs/cache/policy/read_ahead.hpp"
#include "fs/vfs/inode/kernel.hpp"
#include "fs/vfs/inode/recheck_policy.hpp"
#include "fs/vfs/inode/write_notes.hpp"
#include "fs/vfs/inode/write_session.hpp"
#include "meta/shard/directory_lease.hpp"

namespace cistern::fs {

// What the coroutines that spill and journal one file share. Used only on the loop.
struct WriteTurn {
  // Held over a spill, and from a commit until its record is in the journal.
  Semaphore turn;
  // What the dirty data has on the backing store.
  std::optional<Spills::Open> spill;
  // This dirty data has found the buffer full, and waits for room no more.
  bool spills = false;
};

// The state of a file that this node has written.
struct WriteState {
  WriteState(Buffer& buffer, Loop& loop, WriteNotes write_notes)
      : dirty(buffer), notes(std::move(write_notes)), on_loop{{loop, 1}} {}

  const Error& fail(Error error) {
    notes.note_failure();
    return *(failure = std::move(error));
  }

  DirtyExtents dirty;
  WriteNotes notes;
  WriteTurn on_loop;
  // Taken before the inode's lock, which a write lets go of while it is at the disk. Never by the loop.
  std::mutex writing_bytes;
  // A commit waits for that write, and no other may begin.
  bool commit_waits = false;
  bool committing = false;
  size_t writers = 0;
  // The journal names this node as a writer, so other nodes ask it for its dirty data.
  bool claimed = false;
  // An append that the kernel may have cut in two at a page's end, and when it came.
  const struct Handle* cut_append = nullptr;
  Instant cut_at;
  // The last version, while no close or sync has confirmed it.
  Seq unconfirmed = 0;
  // The journal knows that a FLUSH has followed that version.
  bool flushed = false;
  // For the next version: a process was killed while it was writing.
  bool interrupted = false;
  // Sticky: written bytes were lost.
  std::optional<Error> failure;
  WriteSession session{Clock::now(), false, false};

  // Whether the next writer could do without all of this.
  [[nodiscard]] bool is_at_rest() const {
    return writers == 0 && !dirty.has_changes() && !claimed && unconfirmed == 0 && !failure && !on_loop.spill;
  }
};

struct Inode;
enum class HandleId : uint64_t {};

// Tells versions of a file on the store apart. A placeholder has it as its base's identity.
uint32_t stamp_of(const Entry& file);

// All that an inode's lock guards.
struct InodeState {
  explicit InodeState(Entry first);

  // Without extents, which are in `content`.
  Entry entry;
  Layout content;
  // The content with this node's dirty data on top; empty if that is the same.
  std::optional<Layout> with_dirty;
  std::unique_ptr<WriteState> writing;

  size_t handles = 0;
  // The kernel tells of no `open`, and keeps its pages for as long as the inode.
  bool may_be_open = false;
  // Keeps the local bytes of an open file, even once it is deleted.
  std::vector<std::shared_ptr<BlobPin>> pins;
  // Counts the changes of `content`.
  uint64_t version = 0;
  // The version that the kernel's cached pages belong to.
  uint64_t pages_version = 0;
  // The kernel may have some, or may get some at any time.
  bool has_pages = true;
  // Programs may have some of the bytes of this generation.
  bool served = false;
  // A chunk of the base that they have had.
  uint64_t served_chunk = 0;
  // The store no longer has this version of the base, so its bytes come from Originals.
  std::optional<SourceKey> outdated_base;
  // It is a database, by its header or because it has had a lock of `fcntl`.
  bool is_database = false;
  std::optional<uint64_t> inspected_version;
  bool was_locked = false;
  // What the backing store has under those of `entry`, once read.
  std::unique_ptr<Entry> stored_xattrs;
  // All of an inode's handles must agree on whether the kernel reads a local file by itself.
  struct Passthrough {
    int id;
    uint64_t version;
    std::shared_ptr<const void> pin;
  };
  std::optional<Passthrough> passthrough;
  // The handles whose programs read a local file by themselves. They end before anything changes the bytes.
  struct Bypass {
    std::unique_ptr<BypassGrant> grant;
    std::shared_ptr<const void> pin;
  };
  std::map<HandleId, Bypass> bypasses;
  // The kernel has been sent to another inode for the same object.
  bool superseded = false;
  // Another node has taken its name away, and the kernel has not looked it up since.
  bool name_outdated = false;
  // Keeps the way to a linked file known, since the kernel may hold it by another of its names alone.
  std::shared_ptr<Inode> directory;

  // When an `open` next counts as a read of all its chunks.
  Instant next_counted;
  Visits visits;
  FileTime no_check_before = 0;

  // For a directory: its names, while the kernel still has the attributes that came with them.
  std::weak_ptr<const Listing> listing;
  Instant listing_expiry;

  // An earlier daemon has told the kernel of it, and this one knows only its id and where it once was.
  [[nodiscard]] bool is_placeholder() const { return entry.mode() == 0 && id_of(entry) != kRoot; }
  [[nodiscard]] bool is_open() const { return handles > 0 || may_be_open; }
  [[nodiscard]] const Layout& view() const { return with_dirty ? *with_dirty : content; }
  [[nodiscard]] bool has_unjournaled_writes() const {
    return writing && (writing->dirty.has_changes() || writing->committing);
  }
  [[nodiscard]] bool shows_only_base() const {
    return entry.has_base() && !with_dirty && content.kept() == entry.base().size() &&
           content.size() == entry.base().size() && !content.extent_from(0);
  }
  // Whether it has been replaced outside the job, and its users must not be shown a mix.
  [[nodiscard]] bool must_ignore(const Entry& newer) const;
  [[nodiscard]] bool is_unnamed() const { return (name_outdated || superseded) && !is_open(); }
  // Ignores an entry older than the present one.
  void absorb(const Entry& newer);
  void lay_dirty_over_content();
  void pin_local_blobs(Buffer& buffer);
};

// An object as this node sees it.
struct Inode {
  Inode(FuseIno kernel_ino, Entry first)
      : ino(kernel_ino), id(id_of(first)), state(std::in_place, std::move(first)) {}

  // For a file that this node has written.
  WriteTurn& write_turn() { return state.lock()->writing->on_loop; }

  const FuseIno ino;
  const FileId id;
  Synchronized<InodeState> state;
  // For a directory: when its names are next compared with the backing store, how many are polled, and
  // whether one has been used lately.
  std::atomic<FileTime> names_due = file_time_now() + 1s / 1ns;
  std::atomic<uint32_t> polled_files = 0;
  std::atomic<bool> was_used = false;
};
using InodePtr = std::shared_ptr<Inode>;

// One `open`. All but its first five fields are used under its inode's lock.
struct Handle {
  InodePtr inode;
  HandleId id{};
  std::atomic<size_t> writes_under_way = 0;
  // The thread that has written through it: 0 for none, and -1 for several.
  std::atomic<pid_t> writer = 0;

  Ledger::Note note;
  bool writes = false;
  bool direct = false;
  // An old kernel leaves its pages as they are when this writes past them.
  bool outdates_pages = false;
  // Each read of a chunk counts for the cache's policies, and not the open.
  bool counts_reads = false;
  bool released = false;
  // The version for which the kernel was told to drop its pages, if it was.
  std::optional<uint64_t> dropped_pages_for;
  // Whether anything was written through it, and the version at its last FLUSH.
  bool wrote = false;
  Seq flushed = 0;
  Ledger::Note flush_note;
  ReadAhead read_ahead;
  std::array<ChunkKey, 2> last_chunks{};
  // Keeps the cache's file open, and with it the disk's own read-ahead.
  std::shared_ptr<const UniqueFd> last_file;

  // The kernel gives 0 for a mapping's pages.
  void note_writer(pid_t thread) {
    if (pid_t first = 0; thread == 0 || (!writer.compare_exchange_strong(first, thread) && first != thread))
      writer = -1;
  }
};
using HandlePtr = std::shared_ptr<Handle>;

}  // namespace cistern::fs
