#pragma once

#include "fs/drain/pacing/preemption_mode.hpp"
#include "fs/overflow/overflow.hpp"
#include "fs/vfs/coherence/mutation_client.hpp"
#include "fs/vfs/inode/vfs.pb.h"

namespace cistern::fs {

// Turns what has been written to a file into versions in the journal.
//
// A FLUSH makes a version that all nodes see. The drain takes it only once it is confirmed, by the handle's
// release, an fsync or a rename, since a FLUSH also comes when a copy of the descriptor is closed in the
// middle of the file.
//
// With several nodes, one that has unjournaled writes holds a claim on the file, by which readers know whom
// to ask.
class Committer {
 public:
  Committer(Cluster& cluster, InodeTable& inodes, MutationClient& changes, Buffer& buffer, Overflow& overflow,
            const PreemptionMode& preemption, const Settings& settings, uint64_t predecessors);

  // From any thread: a file has got its first writer; a handle that wrote has been released, which is
  // confirmed in the background.
  void note_opened(InodePtr inode);
  void note_released(Handle& handle);

  // From any thread, before the FLUSH of a process that a signal has ended.
  static void note_interrupted(const Handle& handle);
  // From any thread. Empty if there is something to journal or to wait for, which `flush` does.
  std::optional<Result<>> try_flush(Handle& handle) const;
  Async<> flush(HandlePtr handle);
  // Journals what has been written, and confirms it if `even_if_open` or if no writer is left.
  Async<> commit(InodePtr inode, bool even_if_open);
  // Journals it for the sake of other nodes.
  Async<> share(InodePtr inode);
  // Returns once all that was closed so far is confirmed.
  Task<> settle();
  // Around whatever it must wait for. The first may be called from any thread.
  uint64_t begin_release() { return ++releases_begun_; }
  void end_release(uint64_t number);

  Async<> set_claim(InodePtr inode, bool writing);
  // Tells the sequencer what has become of a version.
  Async<> report(Inode& inode, Seq seq, Confirm::Fate fate);

 private:
  enum class Confirmation { kNone, kIfClosed, kAlways };

  // `closing` is the handle of a FLUSH, which ends the claim.
  Async<> commit_version(InodePtr inode, Confirmation confirmation, const Handle* closing = nullptr);
  [[nodiscard]] bool closes_slowly(const InodeState& inode) const;
  Async<> confirm_soon(Inode& inode, Seq seq);
  Result<> note_report(Inode& inode, Seq seq, Confirm::Fate fate, const Result<>& reported);
  Task<> finish_release(InodePtr inode, Seq flushed, uint64_t number);
  Task<> watch_open_files();
  Async<Shared> on_share(const Share& request);
  Async<> on_settle(const Settle& request);

  Cluster& cluster_;
  InodeTable& inodes_;
  MutationClient& changes_;
  Buffer& buffer_;
  Overflow& overflow_;
  const PreemptionMode& preemption_;
  const Settings& settings_;
  std::set<InodePtr> open_files_;
  bool watching_ = false;
  uint64_t reports_;
  // Confirmations that found no sequencer.
  std::set<Seq> unreported_;

  std::atomic<uint64_t> releases_begun_ = 0;
  std::set<uint64_t> releases_ended_;
  uint64_t all_ended_up_to_ = 0;
  AsyncCondVar release_ended_;
};

}  // namespace cistern::fs
