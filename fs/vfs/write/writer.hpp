#pragma once

#include "fs/drain/plan/drain.pb.h"
#include "fs/overflow/overflow.hpp"
#include "fs/vfs/coherence/revalidator.hpp"
#include "fs/vfs/write/committer.hpp"

namespace cistern::fs {

// Takes writes into a file's dirty data, and finds room for them when the buffer is full.
class Writer {
 public:
  Writer(Cluster& cluster, Revalidator& revalidator, Committer& committer, Buffer& buffer, Overflow& overflow,
         BlockingPool& disk, Kernel& kernel, BlockingPool& page_droppers, const Settings& settings)
      : cluster_(cluster),
        revalidator_(revalidator),
        committer_(committer),
        buffer_(buffer),
        overflow_(overflow),
        disk_(disk),
        kernel_(kernel),
        page_droppers_(page_droppers),
        settings_(settings) {}

  // From any thread.
  void add_writer(Handle& handle, InodeState& inode, int open_flags, bool created);
  void remove_writer(Handle& handle, InodeState& inode);

  // For a file that an earlier daemon was writing: its state, and then what that daemon had not journaled.
  // The caller has the file's turn, and commits afterwards. EIO if the bytes are not all on this node.
  WriteState& state_of(InodeState& inode);
  Async<> adopt(InodePtr inode, Layout patch, bool append, FileTime mtime);

  // Without a handle, it is a change of its own.
  Async<> truncate(InodePtr inode, HandlePtr handle, uint64_t size);
  // Applies a patch that has no bytes: holes, or a greater size.
  Async<> reshape(HandlePtr handle, Layout patch);

  // From any thread. Empty if it needs a claim or room in the buffer, which `write` waits for. `acknowledge`
  // is called as soon as nothing can fail, so that the program's next write overlaps the checksum.
  std::optional<Result<>> try_write(Handle& handle, uint64_t offset, std::span<const char> data, bool append,
                                    WriteCall& call, const std::function<void()>& acknowledge);
  Async<> write(HandlePtr handle, uint64_t offset, std::string data, bool append, WriteCall* call = nullptr);
  // The kernel sends all pieces of a long O_DIRECT append at once. One that begins beyond the file's end has
  // overtaken others. The first may be called from any thread.
  [[nodiscard]] static bool has_overtaken(const Handle& handle, uint64_t offset);
  Task<> await_earlier_pieces(HandlePtr handle, uint64_t offset);

 private:
  // Why dirty data has not taken a write that may yet succeed. An error is final.
  struct Obstacle {
    // With kUnprepared, the sequencer must first be told something.
    enum class Kind { kUnprepared, kNoSpace, kNoDescriptor, kDiskFailed } kind = Kind::kUnprepared;
    Error cause;
  };
  using Attempt = Result<std::optional<Obstacle>>;

  void truncate_dirty(InodeState& inode, uint64_t size);
  // `spilled` is where the bytes are already, if they are.
  Attempt add_to_dirty(Handle& handle, uint64_t offset, std::string_view data, bool append, WriteCall* call,
                       std::optional<Extent> spilled = {}, const std::function<void()>& acknowledge = {});
  void forget_pages(const Handle& handle, uint64_t offset, uint64_t length, bool append);
  Async<> find_room_and_write(HandlePtr handle, uint64_t offset, std::string data, bool append,
                              WriteCall* call);
  Async<> prepare(HandlePtr handle, bool append);
  Async<bool> await_space(AwaitDrain::Urgency urgency, std::optional<Seq>& drained_up_to);
  Async<bool> hand_to_peers(InodePtr inode);
  Task<Attempt> spill(HandlePtr handle, uint64_t offset, std::string_view data, bool append, WriteCall* call);
  void warn_of_spill(const Inode& inode, std::string_view cause);
  Async<> keep_appends_apart(InodePtr inode, bool append);

  Cluster& cluster_;
  Revalidator& revalidator_;
  Committer& committer_;
  Buffer& buffer_;
  Overflow& overflow_;
  BlockingPool& disk_;
  Kernel& kernel_;
  // Neither reads nor names' invalidations may need these threads, since those can be what a write waits for.
  BlockingPool& page_droppers_;
  const Settings& settings_;
  Instant next_spill_warning_;
};

}  // namespace cistern::fs
