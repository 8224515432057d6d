#include "fs/vfs/write/syncer.hpp"

#include "fs/drain/await_drain.hpp"
#include "fs/replica/replica.pb.h"

namespace cistern::fs {

Async<> Syncer::sync(InodePtr inode, HandlePtr handle) {
  auto locked = inode->state.lock();
  const bool written = locked->writing != nullptr;
  if (written) locked->writing->session.note_sync();
  if (written && locked->writing->cut_append == handle.get()) locked->writing->cut_append = nullptr;
  locked.unlock();
  CO_TRY(co_await committer_.commit(inode, true));
  if (written) {
    const auto turn =
        co_await inode->write_turn().turn.acquire();  // Another fsync may be syncing these bytes.
    locked.relock();
    const Blobs blobs = locked->writing->dirty.take_unsynced();
    locked.unlock();
    const auto synced = co_await disk_.run([&] { return buffer_.sync(blobs); });
    if (!synced) {
      locked.relock();
      co_return Failure(locked->writing->fail(synced.error()));
    }
  }
  const SyncJob request;
  CO_LET(const JobSynced job, co_await cluster_.call_sequencer<JobSynced>(request));
  // What can't be synced or copied is drained instead.
  if (!job.whole()) co_return co_await drain_for_sync(std::nullopt);
  if (settings_.fsync == Durability::kLocal) co_return Result<>{};
  if (settings_.fsync == Durability::kPeer) {
    CO_LET(const bool is_copied, co_await await_copies(inode->id));
    if (is_copied) co_return Result<>{};
  }
  co_return co_await drain_for_sync(cluster_.self());
}

// Returns false if no node can take one.
Async<bool> Syncer::await_copies(FileId file) {
  AwaitCopies request;
  request.set_file(raw(file));
  for (;;) {
    CO_LET(const CopyState state, co_await cluster_.call_sequencer<CopyState>(request));
    if (state.done() || state.stuck()) co_return state.done();
  }
}

Async<> Syncer::drain_for_sync(std::optional<Rank> origin) {
  AwaitDrain request;
  request.set_urgency(AwaitDrain::NOW);
  if (origin) request.set_origin(raw(*origin));
  const std::function<bool(const DrainStatus&)> keep_waiting = [](const DrainStatus&) { return true; };
  CO_LET(const DrainStatus state, co_await await_drain(cluster_, request, keep_waiting));
  if (!state.done()) co_return fail(EIO, "fsync can't reach the backing store: {}", state.error());
  co_return Result<>{};
}

}  // namespace cistern::fs
