#include "fs/vfs/writer.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

namespace cistern {

namespace {

// How long the second half of an append may be in coming.
constexpr Duration kCutAppendPatience = 100ms;
// The answer of `add_to_draft` while the file is unclaimed, or its draft must first be frozen.
constexpr int kNotReady = EAGAIN;

// A write through the page cache that starts inside a page is sent in two, if the kernel lacks that page.
bool may_be_first_half(uint64_t offset, size_t size) {
  const uint64_t page = ::getpagesize();
  return size < page && (offset + size) % page == 0;
}

}  // namespace

Writer::Writer(Cluster& cluster, InodeTable& inodes, Freshness& freshness, Changes& changes, Buffer& buffer,
               BlockingPool& disk, const Settings& settings)
    : cluster_(cluster),
      inodes_(inodes),
      freshness_(freshness),
      changes_(changes),
      buffer_(buffer),
      disk_(disk),
      settings_(settings),
      release_ended_(cluster.loop()) {
  cluster.rpc().serve(this, &Writer::on_settle);
  cluster.rpc().serve(this, &Writer::on_share);
}

WriteState& Writer::state_of(Inode& inode) {
  if (!inode.writing) inode.writing = std::make_unique<WriteState>(buffer_, cluster_.loop());
  return *inode.writing;
}

void Writer::add_writer(Handle& handle, int open_flags, bool created) {
  Inode& inode = *handle.inode;
  WriteState& state = state_of(inode);
  handle.writes = true;
  handle.wrote = created || (open_flags & O_TRUNC) != 0;
  if (created) state.draft.touch(inode.entry.mtime());
  if (created) state.claimed = settings_.shared;
  if (!created && handle.wrote) truncate_draft(inode, 0);
  if (state.writers++ > 0) return;
  state.failure.reset();
  state.session = WriteSession(Clock::now(), handle.wrote, (open_flags & O_APPEND) != 0);
  cluster_.loop().post([this, opened = handle.inode] {
    open_files_.insert(opened);
    if (!std::exchange(watching_, true)) cluster_.loop().spawn([this] { return watch_open_files(); });
  });
}

void Writer::truncate_draft(Inode& inode, uint64_t size) {
  state_of(inode).draft.truncate(size);
  if (!inode.drafted) inode.drafted = inode.content;
  inode.drafted->truncate(size);
}

Async<> Writer::truncate(InodePtr inode, HandlePtr handle, uint64_t size) {
  if (size > kLargestFile) co_return fail(EFBIG);
  CO_TRY(co_await keep_appends_apart(inode, false));
  {
    const std::scoped_lock lock(inode->mutex);
    truncate_draft(*inode, size);
    if (handle) handle->wrote = true;
  }
  if (!handle) co_return co_await commit(inode, false);
  if (settings_.shared) CO_TRY(co_await share(inode));
  co_return Result<>{};
}

Async<> Writer::reshape(HandlePtr handle, Layout patch) {
  CO_TRY(co_await keep_appends_apart(handle->inode, false));
  Inode& inode = *handle->inode;
  {
    const std::scoped_lock lock(inode.mutex);
    state_of(inode).draft.reshape(patch);
    if (!inode.drafted) inode.drafted = inode.content;
    inode.drafted->apply(patch);
    handle->wrote = true;
  }
  if (settings_.shared) CO_TRY(co_await share(handle->inode));
  co_return Result<>{};
}

void Writer::remove_writer(Handle& handle) {
  WriteState& state = *handle.inode->writing;
  if (--state.writers == 0) state.draft.rest();
  cluster_.loop().spawn([this, inode = handle.inode, flushed = handle.flushed, ticket = ++releases_begun_] {
    return finish_release(inode, flushed, ticket);
  });
}

Result<> Writer::add_to_draft(Handle& handle, uint64_t offset, std::span<const char> data, bool append) {
  Inode& inode = *handle.inode;
  const std::scoped_lock lock(inode.mutex);
  WriteState& state = state_of(inode);
  if (settings_.shared && (!state.claimed || state.draft.would_mix(append))) return fail(kNotReady);
  const bool may_be_cut =
      append && settings_.shared && !handle.direct && may_be_first_half(offset, data.size());
  state.cut_append = may_be_cut ? &handle : nullptr;
  if (may_be_cut) state.cut_at = Clock::now();
  // The kernel's idea of the end may be outdated.
  if (append) offset = inode.view().size();
  if (offset + data.size() > kLargestFile) return fail(EFBIG);
  LET(const Piece piece, state.draft.write(offset, data, append));
  state.session.note_write(data.size(), offset == inode.view().size());
  if (!inode.drafted) inode.drafted = inode.content;
  inode.drafted->put(piece);
  handle.wrote = true;
  // A mapping is written back after `close`, whose version was then not the last.
  handle.flushed = 0;
  return {};
}

std::optional<Result<>> Writer::write_here(Handle& handle, uint64_t offset, std::span<const char> data,
                                           bool append) {
  auto written = add_to_draft(handle, offset, data, append);
  if (failed_with(written, ENOSPC) || failed_with(written, kNotReady)) return std::nullopt;
  return written;
}

Async<> Writer::keep_appends_apart(InodePtr inode, bool append) {
  std::unique_lock lock(inode->mutex);
  if (!settings_.shared || !inode->writing || !inode->writing->draft.would_mix(append)) co_return Result<>{};
  lock.unlock();
  co_return co_await share(inode);
}

Async<> Writer::set_claim(InodePtr inode, bool writing) {
  WriteState& state = *inode->writing;
  const auto turn = co_await state.turn.acquire();
  {
    const std::scoped_lock lock(inode->mutex);
    if (state.claimed == writing || (!writing && (state.writers > 0 || state.draft.dirty())))
      co_return Result<>{};
    state.claimed = false;
  }
  Change change;
  change.mutable_claim()->set_id(raw(inode->id));
  change.mutable_claim()->set_writing(writing);
  Changes::add_known(change, inodes_.chain(*inode));
  CO_TRY(co_await changes_.submit(std::move(change)));
  const std::scoped_lock lock(inode->mutex);
  state.claimed = writing;
  co_return Result<>{};
}

Async<> Writer::write(HandlePtr handle, uint64_t offset, std::string data, bool append) {
  std::optional<Seq> drained_up_to;
  for (bool drained = false;;) {
    CO_TRY(co_await keep_appends_apart(handle->inode, append));
    std::unique_lock lock(handle->inode->mutex);
    const bool unclaimed = settings_.shared && !handle->inode->writing->claimed;
    lock.unlock();
    if (unclaimed) CO_TRY(co_await set_claim(handle->inode, true));
    // What others have written so far is older than this. Appends overwrite nothing.
    if (unclaimed && !append) CO_TRY(co_await freshness_.pull(handle->inode));
    auto written = co_await disk_.run([&] { return add_to_draft(*handle, offset, data, append); });
    if (failed_with(written, kNotReady)) continue;
    if (!failed_with(written, ENOSPC)) co_return written;
    if (drained)
      co_return fail(ENOSPC,
                     "the cache is full of files that are open or can't drain; give it more with --cache");
    co_await settle();
    AwaitDrain request;
    request.set_urgency(AwaitDrain::FOR_SPACE);
    request.set_origin(raw(cluster_.self()));
    CO_LET(const DrainState state,
           co_await cluster_.call_sequencer<DrainState>(request, cluster_.peer_timeout()));
    // Another writer may take the space that was freed, and close a file that can drain in its turn.
    drained =
        state.conflict() || (state.done() && std::exchange(drained_up_to, state.upto()) == state.upto());
  }
}

std::optional<Result<>> Writer::flush_here(Handle& handle) {
  const Inode& inode = *handle.inode;
  const std::scoped_lock lock(inode.mutex);
  if (!handle.wrote) return Result<>{};
  if (inode.has_unjournaled_writes()) return std::nullopt;
  if (inode.writing->failure) return Failure(*inode.writing->failure);
  handle.flushed = inode.writing->unconfirmed;
  return Result<>{};
}

Async<> Writer::flush(HandlePtr handle) {
  CO_TRY(co_await freeze(handle->inode, Confirmation::kNone, handle.get()));
  const std::scoped_lock lock(handle->inode->mutex);
  handle->flushed = handle->inode->writing->unconfirmed;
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
  while (state.cut_append != nullptr && state.cut_append != closing &&
         Clock::now() - state.cut_at < kCutAppendPatience) {
    lock.unlock();
    co_await cluster_.loop().sleep(1ms);
    lock.lock();
  }
  if (state.failure) co_return Failure(*state.failure);
  const bool confirmed = confirmation == Confirmation::kAlways ||
                         (confirmation == Confirmation::kIfClosed && state.writers == 0);
  if (!state.draft.dirty()) {
    const Seq last = confirmed ? state.unconfirmed : 0;
    if (confirmed) state.session.note_freeze(Clock::now());
    lock.unlock();
    co_return co_await confirm(*inode, last);
  }

  const Instant now = Clock::now();
  const Draft::Frozen frozen = state.draft.freeze();
  Change change;
  Change::Write& write = *change.mutable_write();
  write.set_id(raw(inode->id));
  *write.mutable_patch() = frozen.patch.store();
  write.set_mtime(settings_.store.rounded(frozen.mtime));
  write.set_append(frozen.append);
  write.set_freeze(raw(frozen.freeze));
  write.set_confirmed(confirmed);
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
    state.unconfirmed = confirmed ? 0 : changed->objects(0).content_seq();
  } else {
    state.failure = changed.error();
    // After any other error the record may exist, and need its bytes.
    if (changed.error().code == EFBIG) buffer_.retire(frozen.freeze);
  }
  inode->lay_draft_over_content();
  if (!changed) co_return Failure(changed.error());
  co_return Result<>{};
}

Async<> Writer::confirm(Inode& inode, Seq seq) {
  if (seq == 0) co_return Result<>{};
  Confirm request;
  request.set_seq(seq);
  CO_TRY(co_await cluster_.call_sequencer(request, 10 * cluster_.peer_timeout()));
  const std::scoped_lock lock(inode.mutex);
  if (inode.writing->unconfirmed == seq) inode.writing->unconfirmed = 0;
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
  const SyncJournal request;
  co_return co_await cluster_.call_sequencer(request, 10 * cluster_.peer_timeout());
}

Task<> Writer::finish_release(InodePtr inode, Seq flushed, uint64_t ticket) {
  // The next open may have overtaken this release, and be halfway through a version of its own.
  auto confirmed = co_await confirm(*inode, flushed);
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
  co_return Result<>{};
}

// Tells the drain where files are being written, and makes versions of logs that never close.
Task<> Writer::watch_open_files() {
  while (!open_files_.empty()) {
    co_await cluster_.loop().sleep(WriteSession::kTick);
    const Instant now = Clock::now();
    Writing report;
    for (const InodePtr& inode : open_files_) {
      const std::scoped_lock lock(inode->mutex);
      WriteState& state = *inode->writing;
      if (state.session.tick(now) && !inode->entry.removed()) report.add_directories(inode->entry.parent());
      if (!state.session.log_is_due(now) || (!state.draft.dirty() && state.unconfirmed == 0) ||
          inode->view().size() == 0)
        continue;
      cluster_.loop().spawn([this, inode]() -> Task<> { std::ignore = co_await commit(inode, true); });
    }
    if (!report.directories().empty())
      std::ignore = co_await cluster_.call_sequencer(report, cluster_.peer_timeout());
  }
  watching_ = false;
}

}  // namespace cistern
