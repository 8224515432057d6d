#include "fs/vfs/writer.hpp"

#include <fcntl.h>

namespace cistern {

namespace {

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

}  // namespace cistern
