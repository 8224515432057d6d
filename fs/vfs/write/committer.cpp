#include "fs/vfs/write/committer.hpp"

#include <spdlog/spdlog.h>

namespace cistern::fs {
namespace {

// How long the second half of an append may be in coming.
constexpr Duration kCutAppendTimeout = 100ms;

void note_flush(Handle& handle, const WriteState& file) {
  handle.flushed = file.unconfirmed;
  handle.flush_note = file.notes.note_flush(raw(handle.id), handle.flushed);
}

}  // namespace

Committer::Committer(Cluster& cluster, InodeTable& inodes, MutationClient& changes, Buffer& buffer,
                     Overflow& overflow, const PreemptionMode& preemption, const Settings& settings,
                     uint64_t predecessors)
    : cluster_(cluster),
      inodes_(inodes),
      changes_(changes),
      buffer_(buffer),
      overflow_(overflow),
      preemption_(preemption),
      settings_(settings),
      reports_(predecessors << 40U),
      release_ended_(cluster.loop()) {
  cluster.rpc().serve(this, &Committer::on_settle);
  cluster.rpc().serve(this, &Committer::on_share);
}

void Committer::note_opened(InodePtr inode) {
  cluster_.loop().post([this, opened = std::move(inode)] {
    open_files_.insert(opened);
    if (!std::exchange(watching_, true)) cluster_.loop().spawn([this] { return watch_open_files(); });
  });
}

void Committer::note_released(Handle& handle) {
  cluster_.loop().spawn([this, inode = handle.inode, flushed = handle.flushed,
                         note = std::move(handle.flush_note),
                         number = begin_release()] { return finish_release(inode, flushed, number); });
}

Async<> Committer::set_claim(InodePtr inode, bool writing) {
  const auto turn = co_await inode->write_turn().turn.acquire();
  {
    const auto locked = inode->state.lock();
    WriteState& state = *locked->writing;
    if (state.claimed == writing || (!writing && (state.writers > 0 || state.dirty.has_changes())))
      co_return Result<>{};
    state.claimed = false;
  }
  Change change;
  change.mutable_claim()->set_id(raw(inode->id));
  change.mutable_claim()->set_writing(writing);
  MutationClient::add_known(change, inodes_.chain(*inode));
  CO_TRY(co_await changes_.submit(std::move(change)));
  const auto locked = inode->state.lock();
  locked->writing->claimed = writing;
  co_return Result<>{};
}

bool Committer::closes_slowly(const InodeState& inode) const {
  return preemption_.is_on() && !inode.writing->session.is_log(Clock::now());
}

void Committer::note_interrupted(const Handle& handle) {
  const auto locked = handle.inode->state.lock();
  WriteState& state = *locked->writing;
  if (state.session.appends() || state.session.in_background(Clock::now()) || locked->entry.removed()) return;
  state.interrupted = true;
  if (!state.dirty.has_changes()) state.dirty.touch(locked->entry.mtime());
}

std::optional<Result<>> Committer::try_flush(Handle& handle) const {
  const Inode& inode = *handle.inode;
  const auto locked = inode.state.lock();
  if (!handle.wrote) return Result<>{};
  if (locked->has_unjournaled_writes() || locked->writing->dirty.is_writing() || closes_slowly(*locked))
    return std::nullopt;
  if (locked->writing->failure) return Failure(*locked->writing->failure);
  if (locked->writing->unconfirmed != 0 && !locked->writing->flushed) return std::nullopt;
  note_flush(handle, *locked->writing);
  return Result<>{};
}

Async<> Committer::flush(HandlePtr handle) {
  CO_TRY(co_await commit_version(handle->inode, Confirmation::kNone, handle.get()));
  const Inode& inode = *handle->inode;
  auto locked = inode.state.lock();
  note_flush(*handle, *locked->writing);
  if (!closes_slowly(*locked)) co_return Result<>{};
  AwaitUploads request;
  request.set_seq(locked->entry.content_seq());
  request.set_directory(locked->entry.parent());
  locked.unlock();
  for (UploadState state; !state.done() && preemption_.is_on();) {
    CO_LET(state, co_await cluster_.call_sequencer<UploadState>(request));
  }
  co_return Result<>{};
}

Async<> Committer::commit(InodePtr inode, bool even_if_open) {
  return commit_version(std::move(inode), even_if_open ? Confirmation::kAlways : Confirmation::kIfClosed);
}

Async<> Committer::share(InodePtr inode) { return commit_version(std::move(inode), Confirmation::kNone); }

Async<Shared> Committer::on_share(const Share& request) {
  Shared shared;
  const InodePtr inode = inodes_.find(FileId{request.id()});
  if (!inode) co_return shared;
  CO_TRY(co_await share(inode));
  const auto locked = inode->state.lock();
  shared.set_seq(locked->entry.seq());
  co_return shared;
}

Async<> Committer::commit_version(InodePtr inode, Confirmation confirmation, const Handle* closing) {
  auto locked = inode->state.lock();
  if (!locked->writing) co_return Result<>{};
  WriteTurn& own = locked->writing->on_loop;
  locked.unlock();
  const auto turn = co_await own.turn.acquire();
  locked.relock();
  // Another node's lines must not come between the halves.
  for (const Instant give_up = Clock::now() + 10 * kCutAppendTimeout;
       locked->writing->cut_append != nullptr && locked->writing->cut_append != closing &&
       Clock::now() < std::min(give_up, locked->writing->cut_at + kCutAppendTimeout);) {
    locked.unlock();
    co_await cluster_.loop().sleep(1ms);
    locked.relock();
  }
  BlobId spill{};
  if (own.spill) {
    spill = own.spill->blob;
    own.spills = false;
    locked.unlock();
    auto finishing = overflow_.finish(*std::exchange(own.spill, std::nullopt));
    const auto finished = co_await std::move(finishing);
    locked.relock();
    if (!finished)
      locked->writing->fail({is_out_of_space(finished.error()) ? finished.error().code : EIO,
                             "can't spill to the backing store: " + finished.error().text()});
  }
  for (Backoff backoff(50us, 100ms); (locked->writing->commit_waits = locked->writing->dirty.is_writing());) {
    locked.unlock();
    co_await cluster_.loop().sleep(backoff.next());
    locked.relock();
  }
  if (locked->writing->dirty.is_spoilt() && !locked->writing->failure)
    locked->writing->fail({EIO, "the cache has lost bytes of " + printable(locked->entry.name())});
  if (locked->writing->failure) co_return Failure(*locked->writing->failure);
  const bool confirmed = confirmation == Confirmation::kAlways ||
                         (confirmation == Confirmation::kIfClosed && locked->writing->writers == 0);
  if (!locked->writing->dirty.has_changes()) {
    const Seq last =
        confirmed || (closing != nullptr && !locked->writing->flushed) ? locked->writing->unconfirmed : 0;
    if (confirmed) locked->writing->session.note_commit(Clock::now());
    locked.unlock();
    co_return co_await report(*inode, last, confirmed ? Confirm::COMPLETE : Confirm::FLUSHED);
  }

  const Instant now = Clock::now();
  const DirtyExtents::Committed committed = locked->writing->dirty.commit();
  locked->writing->notes.begin_commit();
  buffer_.note_owner(committed.commit_id, inode->id);
  Change change;
  Change::Write& write = *change.mutable_write();
  write.set_id(raw(inode->id));
  *write.mutable_patch() = committed.patch.to_stored();
  write.set_mtime(settings_.store.rounded(committed.mtime));
  write.set_append(committed.append);
  write.set_commit_id(raw(committed.commit_id));
  write.set_confirmed(confirmed);
  write.set_flushed(closing != nullptr);
  write.set_interrupted(std::exchange(locked->writing->interrupted, false));
  if (write.interrupted()) {
    cluster_.alerts().raise_again(
        Alerts::Kind::kKilledWriter,
        fmt::format("a process was killed while it was writing {}, which may be incomplete",
                    printable(locked->entry.name())));
  }
  write.set_spill(raw(spill));
  write.set_writing_time(committed.blocks.empty() ? 0 : committed.age / 1ns);
  write.mutable_blocks()->Add(committed.blocks.begin(), committed.blocks.end());
  write.set_background(locked->writing->session.in_background(now));
  if (confirmed) locked->writing->session.note_commit(now);
  const bool claims = settings_.shared && closing == nullptr && locked->writing->writers > 0;
  write.set_claims(claims);
  locked->writing->claimed = locked->writing->claimed && claims;
  locked->writing->committing = true;
  if (locked->handles > 0) locked->pin_local_blobs(buffer_);
  const bool untouched = locked->entry.seq() == 0 || locked->entry.linked();
  locked.unlock();
  if (untouched) MutationClient::add_known(change, inodes_.chain(*inode));
  const auto changed = co_await changes_.submit(std::move(change));

  locked.relock();
  locked->writing->committing = false;
  if (changed) {
    locked->absorb(changed->objects(0));
    locked->writing->claimed = claims;
    locked->writing->unconfirmed = confirmed ? 0 : changed->seq();
    locked->writing->flushed = closing != nullptr;
    locked->writing->notes.end_commit(confirmed);
    buffer_.note_journaled(committed.commit_id);
  } else {
    locked->writing->fail(changed.error());
    // After any other error the record may exist, and need its bytes.
    if (changed.error().code == EFBIG) buffer_.retire(committed.commit_id);
  }
  locked->lay_dirty_over_content();
  if (!changed) co_return Failure(changed.error());
  co_return Result<>{};
}

Async<> Committer::report(Inode& inode, Seq seq, Confirm::Fate fate) {
  if (seq == 0) co_return Result<>{};
  Confirm request;
  request.set_seq(seq);
  request.set_fate(fate);
  request.set_serial(++reports_);
  const auto reported = co_await cluster_.call_sequencer(request);
  co_return note_report(inode, seq, fate, reported);
}

Async<> Committer::confirm_soon(Inode& inode, Seq seq) {
  if (seq == 0) co_return Result<>{};
  const auto reported = co_await changes_.confirm(seq);
  co_return note_report(inode, seq, Confirm::COMPLETE, reported);
}

Result<> Committer::note_report(Inode& inode, Seq seq, Confirm::Fate fate, const Result<>& reported) {
  if (!reported && fate == Confirm::COMPLETE) unreported_.insert(seq);
  TRY(reported);
  const auto locked = inode.state.lock();
  if (locked->writing->unconfirmed != seq) return {};
  if (fate == Confirm::COMPLETE) {
    locked->writing->unconfirmed = 0;
    locked->writing->notes.note_confirmed();
  }
  locked->writing->flushed = fate == Confirm::FLUSHED;
  return {};
}

Task<> Committer::finish_release(InodePtr inode, Seq flushed, uint64_t number) {
  // The next open may have overtaken this release, and be halfway through a version of its own.
  auto confirmed = co_await confirm_soon(*inode, flushed);
  auto locked = inode->state.lock();
  const bool closed = locked->writing->writers == 0;
  locked.unlock();
  if (closed) open_files_.erase(inode);
  if (closed && confirmed) confirmed = co_await commit_version(inode, Confirmation::kIfClosed);
  if (closed && confirmed && settings_.shared) confirmed = co_await set_claim(inode, false);
  if (!confirmed) spdlog::error("can't journal a closed file: {}", confirmed.error().text());
  end_release(number);
}

void Committer::end_release(uint64_t number) {
  releases_ended_.insert(number);
  while (releases_ended_.erase(all_ended_up_to_ + 1) > 0) ++all_ended_up_to_;
  release_ended_.notify_all();
}

Task<> Committer::settle() {
  for (const uint64_t begun = releases_begun_; all_ended_up_to_ < begun;) co_await release_ended_.wait();
}

Async<> Committer::on_settle(const Settle& /*request*/) {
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
Task<> Committer::watch_open_files() {
  while (!open_files_.empty()) {
    co_await cluster_.loop().sleep(WriteSession::kTick);
    const Instant now = Clock::now();
    Writing writing;
    for (const InodePtr& inode : open_files_) {
      const auto locked = inode->state.lock();
      WriteState& state = *locked->writing;
      if (state.session.tick(now) && !locked->entry.removed())
        writing.add_directories(locked->entry.parent());
      if (!state.session.log_is_due(now) || (!state.dirty.has_changes() && state.unconfirmed == 0) ||
          locked->view().size() == 0)
        continue;
      // Its last version may be from before it proved to be a log.
      if (!state.dirty.has_changes()) state.dirty.touch(locked->entry.mtime());
      cluster_.loop().spawn([this, inode]() -> Task<> { std::ignore = co_await commit(inode, true); });
    }
    if (!writing.directories().empty())
      std::ignore =
          co_await cluster_.call(Rank{cluster_.epoch().sequencer()}, writing, cluster_.peer_timeout());
  }
  watching_ = false;
}

}  // namespace cistern::fs
