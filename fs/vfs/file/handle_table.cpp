#include "fs/vfs/file/handle_table.hpp"

#include <fcntl.h>

namespace cistern::fs {
namespace {

// The kernel's mark on the `open` of a program that is to be run.
constexpr int kExecutes = 040;

// A program that tries again after a failed `close` may overtake that file's release, which ends the failure.
bool has_failed_writer(const Inode& inode) {
  const auto locked = inode.state.lock();
  return locked->writing && locked->writing->failure && locked->writing->writers > 0;
}

}  // namespace

HandleTable::HandleTable(Rpc& rpc, InodeTable& inodes, Revalidator& revalidator, Reader& reader,
                         WholeFiles& whole_files, Originals& originals, Writer& writer, Committer& committer,
                         Locks& locks, Buffer& buffer, Kernel& kernel, BlockingPool& pool, const User& user,
                         const Settings& settings)
    : inodes_(inodes),
      revalidator_(revalidator),
      reader_(reader),
      whole_files_(whole_files),
      originals_(originals),
      writer_(writer),
      committer_(committer),
      locks_(locks),
      buffer_(buffer),
      kernel_(kernel),
      pool_(pool),
      user_(user),
      settings_(settings) {
  rpc.serve(this, &HandleTable::on_find_open);
  // Apart from the kernel's numbers, and from those of earlier daemons.
  table_.lock()->last_handle = uint64_t{1} << 63U | kernel.ledger().predecessors() << 44U;
}

std::optional<Result<Opened>> HandleTable::try_open(const InodePtr& inode, int flags, HandleId id) {
  if (revalidator_.visit(*inode) == 0s || (settings_.shared && (flags & O_TRUNC) != 0)) return std::nullopt;
  // Else it is as new as the kernel's lookup, or would have been recalled.
  if (const auto locked = inode->state.lock(); !locked->entry.writers().empty()) return std::nullopt;
  if (has_failed_writer(*inode)) return std::nullopt;
  return add_handle(inode, flags, false, id);
}

Async<Opened> HandleTable::open(InodePtr inode, int flags, bool created, HandleId id) {
  if (created) co_return add_handle(inode, flags, true, id);
  if (has_failed_writer(*inode)) co_await pool_.run([this] { kernel_.catch_up(); });
  CO_TRY(co_await revalidator_.update(inode));
  CO_LET(const Opened opened, add_handle(inode, flags, false, id));
  if (!settings_.shared || (flags & O_TRUNC) == 0) co_return opened;
  // At once, or it would wipe out what other nodes write from now on.
  const auto shared = co_await committer_.share(inode);
  if (shared) co_return opened;
  release(opened.handle);
  co_return Failure(shared.error());
}

Result<HandlePtr> HandleTable::open_implicitly(const InodePtr& inode) {
  const auto opened = add_handle(inode, O_RDONLY, false, {});
  // For the log, since a program that has mapped it gets only a SIGBUS.
  if (failed_with(opened, EACCES))
    return fail(EACCES, "a program may not read {}, which it has opened",
                printable(inode->state.lock()->entry.name()));
  if (!opened) return Failure(opened.error());
  return at(opened->handle);
}

Result<Opened> HandleTable::add_handle(const InodePtr& inode, int flags, bool created, HandleId id) {
  const int access = flags & O_ACCMODE;
  const bool writes = created || access != O_RDONLY || (flags & O_TRUNC) != 0;
  const unsigned rights =
      (writes ? W_OK : 0) | (access == O_WRONLY ? 0 : R_OK) | ((flags & kExecutes) != 0 ? X_OK : 0);
  const auto handle = std::make_shared<Handle>(inode, id);

  const bool may_pass_through = kernel_.has_passthrough() && !writes && inode->state.lock()->handles == 0;
  const auto whole = may_pass_through ? whole_files_.find(*inode) : std::nullopt;
  auto locked = inode->state.lock();
  // An implicit handle stands for a descriptor that has been open for some time.
  const bool is_implicit = locked->may_be_open;
  if (!is_implicit && (locked->superseded || locked->is_unnamed())) return fail(ESTALE);
  if (!created && !(is_implicit && locked->served)) TRY(user_.may_access(locked->entry, rights));
  if (locked->passthrough &&
      (writes || locked->passthrough->version != locked->version || locked->with_dirty)) {
    inodes_.supersede(*inode, std::move(locked));
    return fail(ESTALE);
  }
  // Without a FLUSH, locks last until the release. A dataset's files have none.
  Opened opened{.needs_flush =
                    writes || locked->is_database || locked->entry.seq() != 0 || locked->view().size() == 0};
  if (locked->handles++ == 0) {
    locked->pin_local_blobs(buffer_);
    if (whole) try_passthrough(*locked, *whole);
    if (access != O_WRONLY && !locked->passthrough) originals_.note_open(inode, locked->entry);
  }
  if (writes) writer_.add_writer(*handle, *locked, flags, created);
  if (locked->passthrough) {
    opened.passthrough = locked->passthrough->id;
  } else {
    opened.direct = handle->direct = bypasses_pages(*locked, flags);
    handle->outdates_pages = handle->direct && !kernel_.has_coherent_direct_io();
    if (!handle->direct) locked->has_pages = true;
    if (handle->outdates_pages && locked->handles == 1) locked->has_pages = false;
    opened.keeps_pages = locked->pages_version == locked->version && !handle->outdates_pages;
    // Another open may rely on that only once this one is known to have reached the kernel.
    if (!opened.keeps_pages) handle->dropped_pages_for = locked->version;
  }
  if (access != O_WRONLY) reader_.note_open(*handle, *locked);
  if (id != HandleId{}) write_note(*handle, *locked, flags, created);
  locked.unlock();

  auto table = table_.lock();
  if (id == HandleId{}) handle->id = HandleId{++table->last_handle};
  opened.handle = handle->id;
  const HandlePtr unanswered = std::exchange(table->handles[handle->id], handle);
  table.unlock();
  if (unanswered) close(unanswered);
  return opened;
}

void HandleTable::write_note(Handle& handle, const InodeState& inode, int flags, bool created) {
  HandleNote note;
  note.set_handle(raw(handle.id));
  note.set_ino(raw(handle.inode->ino));
  note.set_flags(flags);
  note.set_stamp(stamp_of(inode.entry));
  note.set_writes(handle.writes);
  note.set_direct(handle.direct);
  note.set_outdates_pages(handle.outdates_pages);
  if (inode.passthrough) note.set_passthrough(inode.passthrough->id);
  if (created && !settings_.shared) *note.mutable_made() = inode.entry;
  handle.note = kernel_.ledger().add(note);
}

HandlePtr HandleTable::inherit(const HandleNote& known, Ledger::Note note) {
  auto handle = std::make_shared<Handle>(inodes_.at(FuseIno{known.ino()}), HandleId{known.handle()});
  handle->note = std::move(note);
  handle->direct = known.direct();
  handle->outdates_pages = known.outdates_pages();
  auto locked = handle->inode->state.lock();
  ++locked->handles;
  locked->entry.mutable_base()->set_identity(known.stamp());
  if (known.passthrough() != 0) locked->passthrough = {known.passthrough(), locked->version};
  if (known.writes()) writer_.add_writer(*handle, *locked, known.flags() & ~O_TRUNC, false);
  // So that its `close` reports whatever has become of the file.
  handle->wrote = known.writes();
  locked.unlock();
  // A daemon may have died between the two handles of a repeated request.
  if (const HandlePtr earlier = std::exchange(table_.lock()->handles[handle->id], handle)) close(earlier);
  return handle;
}

void HandleTable::complete_inherited(Handle& handle) {
  const auto locked = handle.inode->state.lock();
  if (handle.released) return;
  locked->pin_local_blobs(buffer_);
  if (!locked->passthrough) originals_.note_open(handle.inode, locked->entry);
  reader_.note_open(handle, *locked);
}

// The page cache would only slow a writer that can't read, and cut appends in two.
bool HandleTable::bypasses_pages(const InodeState& inode, int flags) const {
  // On an old kernel it rules out a shared mapping, which only a descriptor that can read may make.
  if ((flags & O_ACCMODE) == O_RDONLY || ((flags & O_ACCMODE) == O_RDWR && !kernel_.has_coherent_direct_io()))
    return false;
  // The kernel takes these off only in a write through its cache.
  if ((inode.entry.mode() & (S_ISUID | S_ISGID)) != 0) return false;
  return (flags & O_ACCMODE) == O_WRONLY || (settings_.shared && (flags & O_APPEND) != 0);
}

void HandleTable::try_passthrough(InodeState& inode, const WholeFiles::Found& whole) {
  const auto id = whole.stands_for(inode) ? kernel_.begin_passthrough(whole.file->get()) : std::nullopt;
  if (!id) return;
  inode.passthrough = {*id, inode.version, whole.file};
  inode.served = true;
}

HandlePtr HandleTable::at(HandleId id) const {
  const auto table = table_.lock();
  return table->handles.at(id);
}

void HandleTable::release(HandleId id) {
  auto table = table_.lock();
  const auto released = table->handles.extract(id);
  table.unlock();
  if (released) close(released.mapped());
}

void HandleTable::close(const HandlePtr& released) {
  Handle& handle = *released;
  Inode& inode = *handle.inode;
  {
    const auto locked = inode.state.lock();
    handle.released = true;
    handle.note = {};
    locked->bypasses.erase(handle.id);
  }
  locks_.release(released);
  reader_.note_close(inode);
  const auto locked = inode.state.lock();
  if (handle.writes) writer_.remove_writer(handle, *locked);
  if (--locked->handles > 0) return;
  locked->pins.clear();
  reader_.note_last_close(*locked);
  originals_.note_close(inode);
  locked->outdated_base.reset();
  if (locked->passthrough) kernel_.end_passthrough(locked->passthrough->id);
  locked->passthrough.reset();
}

void HandleTable::release_all() {
  auto table = table_.lock();
  const auto open_handles = table->handles;
  table.unlock();
  for (const auto& [id, handle] : open_handles) release(id);
}

Async<FindOpen> HandleTable::on_find_open(const FindOpen& request) {
  const std::set<uint64_t> asked(request.files().begin(), request.files().end());
  originals_.let_go(asked);
  // A file that has just been closed may have yet to journal its last writes.
  co_await committer_.settle();
  FindOpen open;
  const auto table = table_.lock();
  for (const auto& [id, handle] : table->handles) {
    if (request.all() || asked.contains(raw(handle->inode->id))) open.add_files(raw(handle->inode->id));
  }
  co_return open;
}

}  // namespace cistern::fs
