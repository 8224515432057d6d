#include <spdlog/spdlog.h>

#include "fs/vfs/writer.hpp"

#include "fs/drain/await_drain.hpp"

// How drafts become versions, and versions are confirmed.
namespace cistern {
namespace {

// How long the second half of an append may be in coming.
constexpr Duration kCutAppendPatience = 100ms;

}  // namespace

bool Writer::closes_slowly(const Inode& inode) const {
  return endgame_.is_on() && !inode.writing->session.is_log(Clock::now());
}

std::optional<Result<>> Writer::flush_here(Handle& handle) const {
  const Inode& inode = *handle.inode;
  const std::scoped_lock lock(inode.mutex);
  if (!handle.wrote) return Result<>{};
  if (inode.has_unjournaled_writes() || closes_slowly(inode)) return std::nullopt;
  if (inode.writing->failure) return Failure(*inode.writing->failure);
  if (inode.writing->unconfirmed != 0 && !inode.writing->flushed) return std::nullopt;
  handle.flushed = inode.writing->unconfirmed;
  return Result<>{};
}

Async<> Writer::flush(HandlePtr handle) {
  CO_TRY(co_await freeze(handle->inode, Confirmation::kNone, handle.get()));
  const Inode& inode = *handle->inode;
  std::unique_lock lock(inode.mutex);
  handle->flushed = inode.writing->unconfirmed;
  if (!closes_slowly(inode)) co_return Result<>{};
  AwaitUploads request;
  request.set_seq(inode.entry.content_seq());
  request.set_directory(inode.entry.parent());
  lock.unlock();
  for (UploadState state; !state.done() && endgame_.is_on();) {
    CO_LET(state, co_await cluster_.call_sequencer<UploadState>(request));
  }
  co_return Result<>{};
}

Async<> Writer::commit(InodePtr inode, bool even_if_open) {
  return freeze(std::move(inode), even_if_open ? Confirmation::kAlways : Confirmation::kIfClosed);
}

Async<> Writer::share(InodePtr inode) { return freeze(std::move(inode), Confirmation::kNone); }

Async<Shared> Writer::on_share(const Share& request) {
  Shared shared;
  const InodePtr inode = inodes_.find(FileId{request.id()});
  if (!inode) co_return shared;
  CO_TRY(co_await share(inode));
  const std::scoped_lock lock(inode->mutex);
  shared.set_seq(inode->entry.seq());
  co_return shared;
}

Async<> Writer::freeze(InodePtr inode, Confirmation confirmation, const Handle* closing) {
  std::unique_lock lock(inode->mutex);
  if (!inode->writing) co_return Result<>{};
  WriteState& state = *inode->writing;
  lock.unlock();
  const auto turn = co_await state.turn.acquire();
  lock.lock();
  // Another node's lines must not come between the halves.
  for (const Instant give_up = Clock::now() + 10 * kCutAppendPatience;
       state.cut_append != nullptr && state.cut_append != closing &&
       Clock::now() < std::min(give_up, state.cut_at + kCutAppendPatience);) {
    lock.unlock();
    co_await cluster_.loop().sleep(1ms);
    lock.lock();
  }
  BlobId spill{};
  if (state.spill) {
    spill = state.spill->blob;
    state.spills = false;
    lock.unlock();
    auto finishing = overflow_.finish(*std::exchange(state.spill, std::nullopt));
    const auto finished = co_await std::move(finishing);
    lock.lock();
    if (!finished)
      state.failure = Error{is_out_of_space(finished.error()) ? finished.error().code : EIO,
                            "can't spill to the backing store: " + finished.error().text()};
  }
  if (state.draft.is_spoilt() && !state.failure)
    state.failure = Error{EIO, "the cache has lost bytes of " + printable(inode->entry.name())};
  if (state.failure) co_return Failure(*state.failure);
  const bool confirmed = confirmation == Confirmation::kAlways ||
                         (confirmation == Confirmation::kIfClosed && state.writers == 0);
  if (!state.draft.dirty()) {
    const Seq last = confirmed || (closing != nullptr && !state.flushed) ? state.unconfirmed : 0;
    if (confirmed) state.session.note_freeze(Clock::now());
    lock.unlock();
    co_return co_await report(*inode, last, confirmed ? Confirm::COMPLETE : Confirm::FLUSHED);
  }

  const Instant now = Clock::now();
  const Draft::Frozen frozen = state.draft.freeze();
  buffer_.note_owner(frozen.freeze, inode->id);
  Change change;
  Change::Write& write = *change.mutable_write();
  write.set_id(raw(inode->id));
  *write.mutable_patch() = frozen.patch.store();
  write.set_mtime(settings_.store.rounded(frozen.mtime));
  write.set_append(frozen.append);
  write.set_freeze(raw(frozen.freeze));
  write.set_confirmed(confirmed);
  write.set_flushed(closing != nullptr);
  write.set_spill(raw(spill));
  write.set_writing_time(frozen.seals.empty() ? 0 : frozen.age / 1ns);
  write.mutable_seals()->Add(frozen.seals.begin(), frozen.seals.end());
  write.set_background(state.session.in_background(now));
  if (confirmed) state.session.note_freeze(now);
  const bool claims = settings_.shared && closing == nullptr && state.writers > 0;
  write.set_claims(claims);
  state.claimed = state.claimed && claims;
  state.freezing = true;
  if (inode->handles > 0) inode->pin_local_blobs(buffer_);
  const bool untouched = inode->entry.seq() == 0 || inode->entry.linked();
  lock.unlock();
  if (untouched) Changes::add_known(change, inodes_.chain(*inode));
  const auto changed = co_await changes_.submit(std::move(change));

  lock.lock();
  state.freezing = false;
  if (changed) {
    inode->absorb(changed->objects(0));
    state.claimed = claims;
    state.unconfirmed = confirmed ? 0 : changed->seq();
    state.flushed = closing != nullptr;
    buffer_.note_journaled(frozen.freeze);
  } else {
    state.failure = changed.error();
    // After any other error the record may exist, and need its bytes.
    if (changed.error().code == EFBIG) buffer_.retire(frozen.freeze);
  }
  inode->lay_draft_over_content();
  if (!changed) co_return Failure(changed.error());
  co_return Result<>{};
}

Async<> Writer::report(Inode& inode, Seq seq, Confirm::Fate fate) {
  if (seq == 0) co_return Result<>{};
  Confirm request;
  request.set_seq(seq);
  request.set_fate(fate);
  request.set_serial(++reports_);
  const auto reported = co_await cluster_.call_sequencer(request);
  if (!reported && fate == Confirm::COMPLETE) unreported_.insert(seq);
  CO_TRY(reported);
  const std::scoped_lock lock(inode.mutex);
  if (inode.writing->unconfirmed != seq) co_return Result<>{};
  if (fate == Confirm::COMPLETE) inode.writing->unconfirmed = 0;
  inode.writing->flushed = fate == Confirm::FLUSHED;
  co_return Result<>{};
}

// Returns false if no node can take one.
Async<bool> Writer::await_copies(FileId file) {
  AwaitCopies request;
  request.set_file(raw(file));
  for (;;) {
    CO_LET(const CopyState state, co_await cluster_.call_sequencer<CopyState>(request));
    if (state.done() || state.stuck()) co_return state.done();
  }
}

Async<> Writer::drain_for_sync(std::optional<Rank> origin) {
  AwaitDrain request;
  request.set_urgency(AwaitDrain::NOW);
  if (origin) request.set_origin(raw(*origin));
  const std::function<bool(const DrainState&)> keep_waiting = [](const DrainState&) { return true; };
  CO_LET(const DrainState state, co_await await_drain(cluster_, request, keep_waiting));
  if (!state.done()) co_return fail(EIO, "fsync can't reach the backing store: {}", state.error());
  co_return Result<>{};
}

Async<> Writer::sync(InodePtr inode, HandlePtr handle) {
  std::unique_lock lock(inode->mutex);
  const bool written = inode->writing != nullptr;
  if (written) inode->writing->session.note_sync();
  if (written && inode->writing->cut_append == handle.get()) inode->writing->cut_append = nullptr;
  lock.unlock();
  CO_TRY(co_await freeze(inode, Confirmation::kAlways));
  if (written) {
    const auto turn = co_await inode->writing->turn.acquire();  // Another fsync may be syncing these bytes.
    lock.lock();
    const Blobs blobs = inode->writing->draft.take_unsynced();
    lock.unlock();
    const auto synced = co_await disk_.run([&] { return buffer_.sync(blobs); });
    if (!synced) {
      lock.lock();
      co_return Failure(*(inode->writing->failure = synced.error()));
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

Task<> Writer::finish_release(InodePtr inode, Seq flushed, uint64_t ticket) {
  // The next open may have overtaken this release, and be halfway through a version of its own.
  auto confirmed = co_await report(*inode, flushed, Confirm::COMPLETE);
  std::unique_lock lock(inode->mutex);
  const bool closed = inode->writing->writers == 0;
  lock.unlock();
  if (closed) open_files_.erase(inode);
  if (closed && confirmed) confirmed = co_await freeze(inode, Confirmation::kIfClosed);
  if (closed && confirmed && settings_.shared) confirmed = co_await set_claim(inode, false);
  if (!confirmed) spdlog::error("can't journal a closed file: {}", confirmed.error().text());
  releases_ended_.insert(ticket);
  while (releases_ended_.erase(all_ended_up_to_ + 1) > 0) ++all_ended_up_to_;
  release_ended_.notify_all();
}

Task<> Writer::settle() {
  for (const uint64_t begun = releases_begun_; all_ended_up_to_ < begun;) co_await release_ended_.wait();
}

Async<> Writer::on_settle(const Settle& /*request*/) {
  co_await settle();
  for (const Seq seq : std::set(unreported_)) {
    Confirm request;
    request.set_seq(seq);
    CO_TRY(co_await cluster_.call_sequencer(request));
    unreported_.erase(seq);
  }
  co_return Result<>{};
}

// Tells the drain where files are being written, and makes versions of logs that never close.
Task<> Writer::watch_open_files() {
  while (!open_files_.empty()) {
    co_await cluster_.loop().sleep(WriteSession::kTick);
    const Instant now = Clock::now();
    Writing writing;
    for (const InodePtr& inode : open_files_) {
      const std::scoped_lock lock(inode->mutex);
      WriteState& state = *inode->writing;
      if (state.session.tick(now) && !inode->entry.removed()) writing.add_directories(inode->entry.parent());
      if (!state.session.log_is_due(now) || (!state.draft.dirty() && state.unconfirmed == 0) ||
          inode->view().size() == 0)
        continue;
      cluster_.loop().spawn([this, inode]() -> Task<> { std::ignore = co_await commit(inode, true); });
    }
    if (!writing.directories().empty())
      std::ignore =
          co_await cluster_.call(Rank{cluster_.epoch().sequencer()}, writing, cluster_.peer_timeout());
  }
  watching_ = false;
}

}  // namespace cistern
