#pragma once

#include "fs/vfs/file/implicit_handles.hpp"
#include "fs/vfs/resume/unfinished_write.hpp"

namespace cistern::fs {

// Goes on with the files of a daemon that has died under the same mount.
//
// Handles and locks are back before the node joins its job, so that no other node sees them gone. An inode is
// a placeholder until a request needs it, and that request waits for `restore`.
class Resumer {
 public:
  Resumer(Cluster& cluster, InodeTable& inodes, DirectoryClient& names, Revalidator& revalidator,
          MutationClient& changes, HandleTable& files, ImplicitHandles& implicit_handles, Locks& locks,
          Writer& writer, Committer& committer, Buffer& buffer, Kernel& kernel, BlockingPool& invalidators);

  // Once the node is a member, and before any request.
  Task<> begin();
  // Once the unanswered requests have been repeated.
  Task<> finish();

  // From any thread.
  [[nodiscard]] bool is_ready(FuseIno ino) const;
  // ESTALE if the object has gone, or has changed under its readers.
  Async<> restore(InodePtr inode);
  // From any thread. Whether an earlier daemon has carried out an append or a change of names.
  [[nodiscard]] bool is_done(CallId call) const { return done_.contains(call); }

 private:
  struct OpenFile {
    std::vector<HandlePtr> handles;
    std::optional<UnfinishedWrite> written;
  };

  void inherit_writes(const Buffer& buffer);
  void inherit_flushes(const std::set<HandleId>& handles);
  void note_done(CallId call);
  void keep_if_deleted(const Inode& inode);
  Task<> make_again(Entry file);
  Async<> fill_in(InodePtr inode);
  Task<> fill_in_parent(InodePtr inode);
  Async<Entry> find(InodePtr inode);
  Task<> reopen(InodePtr inode, OpenFile file);
  Async<> take_up(InodePtr inode, const UnfinishedWrite& written);

  Cluster& cluster_;
  InodeTable& inodes_;
  DirectoryClient& names_;
  Revalidator& revalidator_;
  MutationClient& changes_;
  HandleTable& files_;
  Writer& writer_;
  Committer& committer_;
  Buffer& buffer_;
  Kernel& kernel_;
  BlockingPool& invalidators_;
  const bool is_successor_;
  // Only until the constructor has set each going.
  std::map<InodePtr, OpenFile> open_;
  std::vector<Entry> made_;
  // The journal no longer knows those of files that were deleted while open.
  Blobs strays_;
  // What had been closed, until it is confirmed.
  Confirm closed_;
  std::vector<Ledger::Note> flush_notes_;
  // Does not change after `begin`.
  std::map<CallId, Ledger::Note> done_;
  // Those that the kernel has forgotten all have the number 0.
  Synchronized<std::multiset<FuseIno>> reopening_;
  // Keeps the drain from taking the files that were closed for settled.
  uint64_t release_ = 0;
  bool has_begun_ = false;
  AsyncCondVar changed_;
};

}  // namespace cistern::fs
