#pragma once

#include <set>

#include "fs/drain/endgame.hpp"
#include "fs/drain/overflow.hpp"
#include "fs/vfs/changes.hpp"
#include "fs/vfs/freshness.hpp"
#include "fs/vfs/vfs.pb.h"

namespace cistern {

// Takes writes into a file's draft, and turns drafts into versions in the journal.
//
// A FLUSH makes a version that all nodes see. The drain takes it only once it is confirmed, by the handle's
// release, an fsync or a rename, since a FLUSH also comes when a forked child exits in the middle of the
// file.
//
// With several nodes, one that has unjournaled writes holds a claim on the file, by which readers know whom
// to ask.
class Writer {
 public:
  Writer(Cluster& cluster, InodeTable& inodes, Freshness& freshness, Changes& changes, Buffer& buffer,
         Overflow& overflow, const Endgame& endgame, BlockingPool& disk, const Settings& settings);

  // From any thread, with the inode's lock held.
  void add_writer(Handle& handle, int open_flags, bool created);

  // Confirms in the background what the handle wrote.
  void remove_writer(Handle& handle);

  // Without a handle, it is a change of its own.
  Async<> truncate(InodePtr inode, HandlePtr handle, uint64_t size);
  // Applies a patch that has no bytes: holes, or a greater size.
  Async<> reshape(HandlePtr handle, Layout patch);

  // From any thread. Empty if it needs a claim or room in the buffer, which `write` waits for.
  // `acknowledge` is called as soon as nothing can fail, so that the program's next write overlaps the
  // checksum.
  std::optional<Result<>> write_here(Handle& handle, uint64_t offset, std::span<const char> data, bool append,
                                     const std::function<void()>& acknowledge);
  Async<> write(HandlePtr handle, uint64_t offset, std::string data, bool append);

  // From any thread. Empty if there is something to journal or to wait for, which `flush` does.
  std::optional<Result<>> flush_here(Handle& handle) const;
  Async<> flush(HandlePtr handle);
  // Journals what has been written, and confirms it if `even_if_open` or if no writer is left.
  Async<> commit(InodePtr inode, bool even_if_open);
  // Journals it for the sake of other nodes.
  Async<> share(InodePtr inode);
  // A directory has no handle.
  Async<> sync(InodePtr inode, HandlePtr handle);
  // Returns once all that was closed so far is confirmed.
  Task<> settle();

 private:
  enum class Confirmation { kNone, kIfClosed, kAlways };
  // Why a draft has not taken a write that may yet succeed. An error is final.
  struct Obstacle {
    // With kUnprepared, the sequencer must first be told something.
    enum class Kind { kUnprepared, kNoSpace, kNoDescriptor, kDiskFailed } kind = Kind::kUnprepared;
    Error cause;
  };
  using Attempt = Result<std::optional<Obstacle>>;

  WriteState& state_of(Inode& inode);
  void truncate_draft(Inode& inode, uint64_t size);
  // `spilled` is where the bytes are already, if they are.
  Attempt add_to_draft(Handle& handle, uint64_t offset, std::string_view data, bool append,
                       std::optional<Piece> spilled = {}, const std::function<void()>& acknowledge = {});
  Async<> prepare(HandlePtr handle, bool append);
  Async<bool> await_space(AwaitDrain::Urgency urgency, std::optional<Seq>& drained_up_to);
  Async<bool> hand_to_peers(InodePtr inode);
  Task<Attempt> spill(HandlePtr handle, uint64_t offset, std::string_view data, bool append);
  Async<> keep_appends_apart(InodePtr inode, bool append);
  Async<> set_claim(InodePtr inode, bool writing);
  // `closing` is the handle of a FLUSH, which ends the claim.
  Async<> freeze(InodePtr inode, Confirmation confirmation, const Handle* closing = nullptr);
  Async<Shared> on_share(const Share& request);
  Async<> report(Inode& inode, Seq seq, Confirm::Fate fate);
  Async<bool> await_copies(FileId file);
  // Up to the last change of `origin`, or else of the job.
  Async<> drain_for_sync(std::optional<Rank> origin);
  [[nodiscard]] bool closes_slowly(const Inode& inode) const;
  Task<> finish_release(InodePtr inode, Seq flushed, uint64_t ticket);
  Task<> watch_open_files();
  Async<> on_settle(const Settle& request);

  Cluster& cluster_;
  InodeTable& inodes_;
  Freshness& freshness_;
  Changes& changes_;
  Buffer& buffer_;
  Overflow& overflow_;
  const Endgame& endgame_;
  BlockingPool& disk_;
  const Settings& settings_;
  std::set<InodePtr> open_files_;
  bool watching_ = false;
  uint64_t reports_ = 0;
  // Confirmations that found no sequencer.
  std::set<Seq> unreported_;
  std::atomic<uint64_t> releases_begun_ = 0;
  std::set<uint64_t> releases_ended_;
  uint64_t all_ended_up_to_ = 0;
  Signal release_ended_;
};

}  // namespace cistern
