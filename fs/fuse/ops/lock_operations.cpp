#include <fcntl.h>
#include <sys/file.h>

#include "fs/fuse/ops/operations.hpp"

namespace cistern::fs {
namespace {

Lock range_lock(const fuse_file_info& file, const struct flock& range) {
  Lock lock;
  lock.set_owner(file.lock_owner);
  lock.set_pid(range.l_pid);
  lock.set_first(range.l_start);
  lock.set_last(range.l_len == 0 ? LockTable::kLastByte : range.l_start + (range.l_len - 1));
  lock.set_mode(range.l_type == F_UNLCK   ? Lock::FREE
                : range.l_type == F_RDLCK ? Lock::SHARED
                                          : Lock::EXCLUSIVE);
  return lock;
}

struct flock to_range(const std::optional<Lock>& lock) {
  struct flock range{};
  range.l_type = F_UNLCK;
  if (!lock) return range;
  range.l_type = lock->mode() == Lock::SHARED ? F_RDLCK : F_WRLCK;
  range.l_start = static_cast<off_t>(lock->first());
  range.l_len =
      lock->last() == LockTable::kLastByte ? 0 : static_cast<off_t>(lock->last() - lock->first() + 1);
  range.l_pid = static_cast<pid_t>(lock->pid());
  return range;
}

Result<HandlePtr> locker_of(fuse_req_t request, fuse_ino_t ino, const fuse_file_info* file,
                            const Lock& lock) {
  const Adapter& adapter = adapter_of(request);
  if (adapter.sees_opens) return handle_of(request, file);
  return adapter.vfs.implicit_handles.for_locking(inode_of(request, ino), ::fuse_req_ctx(request)->pid,
                                                  lock.owner(), lock.flock());
}

void set_lock(fuse_req_t request, fuse_ino_t ino, const fuse_file_info* file, Lock lock, bool waits) {
  Adapter& adapter = adapter_of(request);
  auto handle = locker_of(request, ino, file, lock);
  if (!handle) return reply_error(request, handle.error());
  adapter.deferred.answer(
      request, [&locks = adapter.vfs.locks, handle = std::move(*handle), lock = std::move(lock),
                waits](const AsyncReplies::Interrupted& interrupted) {
        return answer_with_success(locks.set(handle, lock, waits ? interrupted : nullptr));
      });
}

void on_getlk(fuse_req_t request, fuse_ino_t ino, fuse_file_info* file, struct flock* range) {
  const Lock lock = range_lock(*file, *range);
  const auto locker = locker_of(request, ino, file, lock);
  if (!locker) return reply_error(request, locker.error());
  defer(request, [handle = *locker, lock](Vfs& vfs) -> Async<Answer> {
    CO_LET(const auto conflict, co_await vfs.locks.test(handle, lock));
    co_return [found = to_range(conflict)](fuse_req_t asked) {
      if (asked != nullptr) ::fuse_reply_lock(asked, &found);
    };
  });
}

void on_setlk(fuse_req_t request, fuse_ino_t ino, fuse_file_info* file, struct flock* range, int waits) {
  set_lock(request, ino, file, range_lock(*file, *range), waits != 0);
}

void on_flock(fuse_req_t request, fuse_ino_t ino, fuse_file_info* file, int operation) {
  Lock lock;
  lock.set_flock(true);
  lock.set_owner(adapter_of(request).sees_opens ? file->fh : file->lock_owner);
  lock.set_last(LockTable::kLastByte);
  lock.set_mode((operation & LOCK_UN) != 0   ? Lock::FREE
                : (operation & LOCK_SH) != 0 ? Lock::SHARED
                                             : Lock::EXCLUSIVE);
  set_lock(request, ino, file, std::move(lock), (operation & LOCK_NB) == 0);
}

}  // namespace

void add_lock_operations(fuse_lowlevel_ops& operations) {
  operations.getlk = on_getlk;
  operations.setlk = on_setlk;
  operations.flock = on_flock;
}

}  // namespace cistern::fs
