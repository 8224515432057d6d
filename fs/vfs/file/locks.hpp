#pragma once

#include <deque>
#include <set>

#include "fs/vfs/coherence/revalidator.hpp"
#include "meta/lock/lock_table.hpp"

namespace cistern::fs {

// This node's locks of `flock` and `fcntl`, which each file's home grants. Also with one node, since a file
// can have several inodes in the kernel.
class Locks {
 public:
  using GivesUp = std::function<bool()>;

  Locks(Cluster& cluster, InodeTable& inodes, Revalidator& revalidator, Kernel& kernel,
        BlockingPool& invalidators, const Settings& settings);

  // Those that an earlier daemon held through these handles. They count if the job has not been without it.
  void inherit(const std::set<HandleId>& open);

  // Callers leave a lock's file and rank unset. Returns the lock that is in the way, if any.
  Async<std::optional<Lock>> test(HandlePtr handle, Lock lock);
  // EAGAIN if another is in the way. With `gives_up` it waits instead, until that says so: EINTR. The new
  // holder sees what all nodes have written.
  Async<> set(HandlePtr handle, Lock lock, GivesUp gives_up);

  // Whether the owner holds a lock of that kind, or waits for one. From any thread.
  [[nodiscard]] bool has_or_awaits(FileId file, bool is_flock, uint64_t owner) const;
  // Gives up in the background the locks that were last set through it.
  void release(const HandlePtr& handle);
  // For `close`, which ends all that the process holds of the file by `fcntl`.
  Async<> release_ranges(HandlePtr handle, uint64_t owner);

 private:
  // The file, whether by `flock`, and the owner.
  using Holder = std::tuple<FileId, bool, uint64_t>;

  static Holder holder_of(const Lock& lock) { return {FileId{lock.file()}, lock.flock(), lock.owner()}; }
  [[nodiscard]] Lock all_of(const Holder& holder) const;
  Async<std::optional<Lock>> ask(const Lock& lock, bool only_test, bool wait);
  Async<std::optional<Lock>> ask_settled(const Lock& lock, bool only_test);
  Async<> unlock(const Handle& handle, Lock lock);
  bool take_over(const Holder& holder, HandleId handle);
  void forfeit();
  void hold(const Lock& lock);
  Ledger::Note write_note(const Lock& lock);
  Async<> acquire(HandlePtr handle, Lock lock, GivesUp gives_up);
  Task<bool> is_left_behind(const Inode& inode);
  Async<> see_latest(InodePtr inode);
  Task<> forget_pages(const Inode& inode);
  Async<LockList> on_list(const ListLocks& request);
  Async<> on_settle(const SettleLocks& request);

  Cluster& cluster_;
  InodeTable& inodes_;
  Revalidator& revalidator_;
  Kernel& kernel_;
  BlockingPool& invalidators_;
  const Settings& settings_;
  LockTable held_;
  // Until this daemon is a member.
  LockTable inherited_;
  // The changes that lead to those two.
  std::deque<Ledger::Note> notes_;
  size_t most_notes_ = 0;
  uint64_t last_request_ = 0;
  std::set<uint64_t> awaited_;

  AsyncCondVar released_;
  struct Owners {
    std::map<Holder, HandleId> holders;
    std::set<Holder> releasing;
  };
  Synchronized<Owners> owners_;
};

}  // namespace cistern::fs
