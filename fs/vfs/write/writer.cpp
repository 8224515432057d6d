#include "fs/vfs/write/writer.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

namespace cistern::fs {
namespace {

auto count_as_under_way(Handle& handle) {
  ++handle.writes_under_way;
  const auto end = [](Handle* writer) { --writer->writes_under_way; };
  return std::unique_ptr<Handle, decltype(end)>(&handle);
}

// A write through the page cache that starts inside a page is sent in two, if the kernel lacks that page.
bool may_be_first_half(uint64_t offset, size_t size) {
  const uint64_t page = ::getpagesize();
  return size < page && (offset + size) % page == 0;
}

}  // namespace

WriteState& Writer::state_of(InodeState& inode) {
  if (!inode.writing)
    inode.writing = std::make_unique<WriteState>(buffer_, cluster_.loop(),
                                                 WriteNotes(kernel_.ledger(), id_of(inode.entry)));
  inode.bypasses.clear();
  return *inode.writing;
}

void Writer::add_writer(Handle& handle, InodeState& inode, int open_flags, bool created) {
  WriteState& state = state_of(inode);
  handle.writes = true;
  handle.wrote = created || (open_flags & O_TRUNC) != 0;
  if (created) state.claimed = settings_.shared;
  // What could not be journaled is given up with its last writer, and must not pass for part of the next
  // one's.
  if (state.writers == 0 && std::exchange(state.failure, std::nullopt)) {
    state.unconfirmed = 0;
    state.dirty.discard();
    state.notes.discard();
    inode.lay_dirty_over_content();
    ++inode.version;
  }
  if (created) {
    state.dirty.touch(inode.entry.mtime());
    state.notes.note(state.dirty);
  }
  if (!created && handle.wrote) truncate_dirty(inode, 0);
  if (state.writers++ > 0) return;
  state.session = WriteSession(Clock::now(), handle.wrote, (open_flags & O_APPEND) != 0);
  committer_.note_opened(handle.inode);
}

void Writer::truncate_dirty(InodeState& inode, uint64_t size) {
  state_of(inode).dirty.truncate(size);
  inode.writing->notes.note(inode.writing->dirty);
  if (!inode.with_dirty) inode.with_dirty = inode.content;
  inode.with_dirty->truncate(size);
}

Async<> Writer::truncate(InodePtr inode, HandlePtr handle, uint64_t size) {
  if (size > kLargestFile) co_return fail(EFBIG);
  CO_TRY(co_await keep_appends_apart(inode, false));
  {
    const auto locked = inode->state.lock();
    truncate_dirty(*locked, size);
    if (handle) handle->wrote = true;
  }
  if (!handle) co_return co_await committer_.commit(inode, false);
  if (settings_.shared) CO_TRY(co_await committer_.share(inode));
  co_return Result<>{};
}

Async<> Writer::reshape(HandlePtr handle, Layout patch) {
  CO_TRY(co_await keep_appends_apart(handle->inode, false));
  Inode& inode = *handle->inode;
  {
    const auto locked = inode.state.lock();
    state_of(*locked).dirty.reshape(patch);
    locked->writing->notes.note(locked->writing->dirty);
    if (!locked->with_dirty) locked->with_dirty = locked->content;
    locked->with_dirty->apply(patch);
    handle->wrote = true;
  }
  if (settings_.shared) CO_TRY(co_await committer_.share(handle->inode));
  co_return Result<>{};
}

Async<> Writer::adopt(InodePtr inode, Layout patch, bool append, FileTime mtime) {
  DirtyExtents& dirty = inode->state.lock()->writing->dirty;
  std::vector<Extent> stored;
  Layout shape = patch;
  for (const Extent& extent : patch.extents()) {
    if (extent.is_hole()) continue;
    shape.erase(extent.offset, extent.end());
    for (uint64_t from = extent.offset; from < extent.end(); from += kBulkSize)
      stored.push_back(extent.clipped(from, from + kBulkSize));
  }
  if (const auto locked = inode->state.lock(); !append) dirty.reshape(shape);
  for (const Extent& extent : stored) {
    CO_TRY(co_await disk_.run([&]() -> Result<> {
      const auto blob = extent.holder == buffer_.rank() ? buffer_.find(extent.blob) : nullptr;
      if (!blob) return fail(EIO);
      LET(const auto file, blob->open());
      std::string data(extent.length, '\0');
      if (file->read_at(data, extent.blob_offset).value_or(0) != data.size()) return fail(EIO);
      const auto locked = inode->state.lock();
      dirty.adopt(blob, extent, data, append);
      return {};
    }));
  }
  const auto locked = inode->state.lock();
  dirty.touch(mtime);
  locked->writing->notes.note(dirty);
  locked->lay_dirty_over_content();
  co_return Result<>{};
}

void Writer::remove_writer(Handle& handle, InodeState& inode) {
  if (--inode.writing->writers == 0) inode.writing->dirty.rest();
  committer_.note_released(handle);
}

Writer::Attempt Writer::add_to_dirty(Handle& handle, uint64_t offset, std::string_view data, bool append,
                                     WriteCall* call, std::optional<Extent> spilled,
                                     const std::function<void()>& acknowledge) {
  Inode& inode = *handle.inode;
  auto locked = inode.state.lock();
  WriteState& state = state_of(*locked);
  locked.unlock();
  const std::scoped_lock turn(state.writing_bytes);
  locked.relock();
  if (state.failure) return Failure(*state.failure);
  if (handle.flushed != 0 || state.commit_waits || state.dirty.is_full(settings_.shared) ||
      (settings_.shared && (!state.claimed || state.dirty.would_mix(append))))
    return Obstacle();
  const bool may_be_cut =
      append && settings_.shared && !handle.direct && may_be_first_half(offset, data.size());
  state.cut_append = may_be_cut ? &handle : nullptr;
  if (may_be_cut) state.cut_at = Clock::now();
  // The kernel's idea of the end may be outdated.
  if (append) offset = locked->view().size();
  if (offset + data.size() > kLargestFile) return fail(EFBIG);
  Extent extent = spilled.value_or(Extent());
  extent.offset = offset;
  if (!spilled) {
    BlobWrite write = state.dirty.begin_write(offset, data.size());
    locked.unlock();
    const auto written = write.run(buffer_, data);
    locked.relock();
    const auto stored = state.dirty.end_write(std::move(write), data.size(), written.has_value());
    if (!written) {
      using enum Obstacle::Kind;
      const Error& cause = written.error();
      const bool lacks_descriptor = cause.code == EMFILE || cause.code == ENFILE;
      return Obstacle{is_out_of_space(cause) ? kNoSpace
                      : lacks_descriptor     ? kNoDescriptor
                                             : kDiskFailed,
                      cause};
    }
    extent = *stored;
    // Another node has appended meanwhile, so the blob's offsets are no longer the file's.
    if (append && offset != locked->view().size()) {
      extent.offset = offset = locked->view().size();
      state.dirty.leave_blob();
    }
  }
  state.dirty.touch(file_time_now());
  state.dirty.place(extent, append);
  // Any other write may be made twice.
  state.notes.note(state.dirty, &extent, append ? call : nullptr);
  // The lock keeps whatever the program does next waiting for the rest.
  if (acknowledge && !(handle.outdates_pages && locked->has_pages)) acknowledge();
  state.dirty.sum(extent, data);
  state.session.note_write(data, offset == locked->view().size());
  if (!locked->with_dirty) locked->with_dirty = locked->content;
  locked->with_dirty->put(extent);
  handle.wrote = true;
  return std::nullopt;
}

// Before the write, so that what a mapping has stored does not come over it; and after it.
void Writer::forget_pages(const Handle& handle, uint64_t offset, uint64_t length, bool append) {
  const bool has_pages = handle.outdates_pages && handle.inode->state.lock()->has_pages;
  if (has_pages) kernel_.forget_pages(handle.inode->ino, offset, append ? 0 : length);
}

std::optional<Result<>> Writer::try_write(Handle& handle, uint64_t offset, std::span<const char> data,
                                          bool append, WriteCall& call,
                                          const std::function<void()>& acknowledge) {
  const auto under_way = count_as_under_way(handle);
  forget_pages(handle, offset, data.size(), append);
  bool is_acknowledged = false;
  const auto early = [&] {
    acknowledge();
    is_acknowledged = true;
  };
  const Attempt attempt =
      add_to_dirty(handle, offset, {data.data(), data.size()}, append, &call, {}, std::ref(early));
  if (!attempt) return Failure(attempt.error());
  if (*attempt) return std::nullopt;
  if (is_acknowledged) return Result<>{};
  forget_pages(handle, offset, data.size(), append);
  acknowledge();
  return Result<>{};
}

Async<> Writer::write(HandlePtr handle, uint64_t offset, std::string data, bool append, WriteCall* call) {
  const auto under_way = count_as_under_way(*handle);
  const size_t length = data.size();
  CO_TRY(co_await find_room_and_write(handle, offset, std::move(data), append, call));
  if (handle->outdates_pages && handle->inode->state.lock()->has_pages)
    co_await page_droppers_.run([&] { forget_pages(*handle, offset, length, append); });
  co_return Result<>{};
}

bool Writer::has_overtaken(const Handle& handle, uint64_t offset) {
  return offset > handle.inode->state.lock()->view().size();
}

Task<> Writer::await_earlier_pieces(HandlePtr handle, uint64_t offset) {
  // None comes if one has failed, or if another node has truncated the file.
  Instant deadline = Clock::now() + 1s;
  for (Backoff backoff(50us, 1ms); has_overtaken(*handle, offset) && Clock::now() < deadline;) {
    co_await cluster_.loop().sleep(backoff.next());
    if (handle->writes_under_way > 0) deadline = Clock::now() + 1s;
  }
}

Async<> Writer::keep_appends_apart(InodePtr inode, bool append) {
  auto locked = inode->state.lock();
  if (!settings_.shared || !locked->writing || !locked->writing->dirty.would_mix(append))
    co_return Result<>{};
  locked.unlock();
  co_return co_await committer_.share(inode);
}

Async<> Writer::prepare(HandlePtr handle, bool append) {
  const InodePtr inode = handle->inode;
  auto locked = inode->state.lock();
  const Seq flushed = handle->flushed;
  const bool is_full = locked->writing->dirty.is_full(settings_.shared);
  locked.unlock();
  // That FLUSH was a forked child's, or this is a mapping that is written back after `close`.
  CO_TRY(co_await committer_.report(*inode, flushed, Confirm::CONTINUED));
  if (is_full) CO_TRY(co_await committer_.share(inode));
  CO_TRY(co_await keep_appends_apart(inode, append));

  locked.relock();
  if (handle->flushed == flushed) {
    handle->flushed = 0;
    handle->flush_note = {};
  }
  const bool unclaimed = settings_.shared && !locked->writing->claimed;
  locked.unlock();
  if (unclaimed) CO_TRY(co_await committer_.set_claim(inode, true));
  // What others have written so far is older than this. Appends overwrite nothing.
  if (unclaimed && !append) CO_TRY(co_await revalidator_.pull(inode));
  co_return Result<>{};
}

// Returns whether the drain may have freed more by now.
Async<bool> Writer::await_space(AwaitDrain::Urgency urgency, std::optional<Seq>& drained_up_to) {
  co_await committer_.settle();
  AwaitDrain request;
  request.set_urgency(urgency);
  request.set_origin(raw(cluster_.self()));
  CO_LET(const DrainStatus state, co_await cluster_.call_sequencer<DrainStatus>(request));
  // Another writer may take the space that was freed, and close a file that can drain in its turn.
  co_return state.error().empty() &&
      (!state.done() || std::exchange(drained_up_to, state.upto()) != state.upto());
}

Task<Writer::Attempt> Writer::spill(HandlePtr handle, uint64_t offset, std::string_view data, bool append,
                                    WriteCall* call) {
  WriteTurn& state = handle->inode->write_turn();
  const auto turn = co_await state.turn.acquire();
  const auto extent = co_await overflow_.spill(state.spill, data);
  if (extent)
    co_return co_await disk_.run([&] { return add_to_dirty(*handle, offset, data, append, call, *extent); });
  co_return Obstacle{is_out_of_space(extent.error()) ? Obstacle::Kind::kNoSpace : Obstacle::Kind::kDiskFailed,
                     extent.error()};
}

// A line for each of a checkpoint's files would push all else out of the log.
void Writer::warn_of_spill(const Inode& inode, std::string_view cause) {
  constexpr Duration kInterval = 10s;
  if (Clock::now() < next_spill_warning_) return;
  next_spill_warning_ = Clock::now() + kInterval;
  spdlog::warn("{} spills to the backing store, as further files may: {}",
               printable(inode.state.lock()->entry.name()), cause);
}

// Returns whether that has made room.
Async<bool> Writer::hand_to_peers(InodePtr inode) {
  CO_TRY(co_await committer_.share(inode));
  auto locked = inode->state.lock();
  locked->writing->dirty.leave_blob();
  locked.unlock();
  co_return co_await overflow_.hand_to_peers();
}

// A full buffer first waits for the bursts that are complete, unless peers will make room. Then the data goes
// to them or spills, whichever is sooner. Only if both fail is a burst cut short.
Async<> Writer::find_room_and_write(HandlePtr handle, uint64_t offset, std::string data, bool append,
                                    WriteCall* call) {
  using enum Obstacle::Kind;
  std::optional<Seq> drained_up_to;
  std::optional<Error> unspilled;
  bool has_waited = false;
  // For what should pass by itself.
  Backoff backoff(50us, 200ms);
  const auto pause = [&]() -> Task<bool> {
    if (backoff.total() > cluster_.failover_timeout() || (backoff.total() > 1s && cluster_.is_cut_off()))
      co_return false;
    co_await cluster_.loop().sleep(backoff.next());
    co_return true;
  };
  for (bool may_wait = !handle->inode->write_turn().spills && !overflow_.has_willing_peers();;) {
    CO_TRY(co_await prepare(handle, append));
    CO_LET(const auto here,
           co_await disk_.run([&] { return add_to_dirty(*handle, offset, data, append, call); }));
    if (!here) co_return Result<>{};
    if (here->kind == kUnprepared || here->kind == kNoDescriptor) {
      if (co_await pause()) continue;
      co_return fail(
          EIO, "a write has waited in vain for {}",
          here->kind == kUnprepared ? "its turn" : "a descriptor; raise `ulimit -n` for the daemon");
    }
    const bool is_full = here->kind == kNoSpace;
    if (is_full && (has_waited || !may_wait) && overflow_.prefers_peers()) {
      CO_LET(const bool has_room, co_await hand_to_peers(handle->inode));
      if (has_room) continue;
    }
    if (is_full && may_wait) {
      has_waited = true;
      CO_LET(may_wait,
             co_await await_space(unspilled ? AwaitDrain::NOW : AwaitDrain::FOR_SPACE, drained_up_to));
      continue;
    }
    if (unspilled) {
      co_return fail(is_full ? ENOSPC : EIO,
                     "the cache can't take a write ({}), and neither can the backing directory ({})",
                     here->cause.text(), unspilled->text());
    }

    if (!std::exchange(handle->inode->write_turn().spills, true))
      warn_of_spill(*handle->inode, is_full ? "the cache is full" : here->cause.text());
    CO_LET(const auto there, co_await spill(handle, offset, data, append, call));
    if (!there) co_return Result<>{};
    if (there->kind == kUnprepared) continue;
    if (there->kind == kDiskFailed && is_transient(there->cause)) {
      if (co_await pause()) continue;
    }
    unspilled = there->cause;
    may_wait = true;
    drained_up_to.reset();
  }
}

}  // namespace cistern::fs
