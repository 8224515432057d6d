#include "fs/vfs/resume/resumer.hpp"

#include <spdlog/spdlog.h>

namespace cistern::fs {
namespace {

bool is_placeholder(const Inode& inode) { return inode.state.lock()->is_placeholder(); }

}  // namespace

Resumer::Resumer(Cluster& cluster, InodeTable& inodes, DirectoryClient& names, Revalidator& revalidator,
                 MutationClient& changes, HandleTable& files, ImplicitHandles& implicit_handles, Locks& locks,
                 Writer& writer, Committer& committer, Buffer& buffer, Kernel& kernel,
                 BlockingPool& invalidators)
    : cluster_(cluster),
      inodes_(inodes),
      names_(names),
      revalidator_(revalidator),
      changes_(changes),
      files_(files),
      writer_(writer),
      committer_(committer),
      buffer_(buffer),
      kernel_(kernel),
      invalidators_(invalidators),
      is_successor_(kernel.ledger().predecessors() > 0),
      changed_(cluster.loop()) {
  if (!is_successor_) return;
  release_ = committer.begin_release();
  strays_ = buffer.strays();
  std::set<HandleId> handles;
  kernel.ledger().take<HandleNote>([&](const HandleNote& known, Ledger::Note note) {
    if (!inodes.has(FuseIno{known.ino()})) return;
    const HandlePtr handle = files.inherit(known, std::move(note));
    if (known.has_implicit()) implicit_handles.inherit(handle, known.implicit());
    if (known.has_made()) made_.push_back(known.made());
    handles.insert(handle->id);
    open_[handle->inode].handles.push_back(handle);
  });
  locks.inherit(handles);
  kernel.ledger().take<DoneNote>(
      [&](const DoneNote& known, Ledger::Note note) { done_[CallId{known.call()}] = std::move(note); });
  inherit_flushes(handles);
  inherit_writes(buffer);
  for (auto& [inode, file] : std::exchange(open_, {})) {
    reopening_.lock()->insert(inode->ino);
    cluster.loop().spawn([this, opened = inode, known = std::move(file)]() mutable {
      return reopen(opened, std::move(known));
    });
  }
}

void Resumer::inherit_writes(const Buffer& buffer) {
  std::map<FileId, InodePtr> written_through;
  for (const auto& [inode, file] : open_) {
    const auto locked = inode->state.lock();
    if (locked->writing && !written_through.emplace(inode->id, inode).second) {
      // Its notes don't say through which of the file's versions they came.
      const Error error{EIO, "two versions of a file were being written when the daemon died"};
      locked->writing->fail(error);
      written_through.at(inode->id)->state.lock()->writing->fail(error);
    }
  }
  kernel_.ledger().take<WriteNote>([&](const WriteNote& known, Ledger::Note note) {
    InodePtr& inode = written_through[FileId{known.file()}];
    if (!inode) inode = inodes_.find(FileId{known.file()});
    if (!inode) {
      // The kernel has closed it, and forgotten it already.
      Entry entry;
      entry.set_id(known.file());
      inode = std::make_shared<Inode>(FuseIno{}, std::move(entry));
    }
    writer_.state_of(*inode->state.lock());
    std::optional<UnfinishedWrite>& written = open_[inode].written;
    (written ? *written : written.emplace()).add(known, std::move(note), buffer);
    if (known.call() != 0) note_done(CallId{known.call()});
  });
}

void Resumer::inherit_flushes(const std::set<HandleId>& handles) {
  kernel_.ledger().take<FlushNote>([&](const FlushNote& known, Ledger::Note note) {
    if (!handles.contains(HandleId{known.handle()})) {
      closed_.add_others(known.seq());
      return flush_notes_.push_back(std::move(note));
    }
    const HandlePtr handle = files_.at(HandleId{known.handle()});
    handle->flushed = known.seq();
    handle->flush_note = std::move(note);
  });
}

void Resumer::note_done(CallId call) {
  DoneNote note;
  note.set_call(raw(call));
  done_[call] = kernel_.ledger().add(note);
}

Task<> Resumer::begin() {
  if (!is_successor_) co_return;
  LastCalls request;
  request.set_origin(raw(cluster_.self()));
  const LastCalls last = (co_await cluster_.call_sequencer<LastCalls>(request)).value_or(request);
  for (const uint64_t call : last.calls()) note_done(CallId{call});
  if (!closed_.others().empty()) {
    const auto confirmed = co_await cluster_.call_sequencer(closed_);
    if (confirmed) flush_notes_.clear();
  }
  for (Entry& file : std::exchange(made_, {})) co_await make_again(std::move(file));
  has_begun_ = true;
  changed_.notify_all();
}

Task<> Resumer::make_again(Entry file) {
  Describe request;
  request.set_id(file.id());
  const auto known = co_await cluster_.call_sequencer<Entry>(request);
  const InodePtr directory = inodes_.find(parent_of(file));
  if (!failed_with(known, ESTALE) || !directory || !co_await fill_in(directory)) co_return;
  Change change;
  *change.mutable_make()->mutable_entry() = std::move(file);
  MutationClient::add_known(change, inodes_.chain(*directory));
  std::ignore = co_await changes_.submit(std::move(change));  // Else its writer gets EIO.
}

// The kernel has missed the recalls that came while no daemon served it.
Task<> Resumer::finish() {
  if (!is_successor_) co_return;
  const InodeTable::Inherited inherited = inodes_.take_inherited();
  co_await invalidators_.run([&] { kernel_.catch_up(); });
  co_await changed_.wait_until([this] { return reopening_.lock()->empty(); });
  committer_.end_release(release_);
  strays_.clear();
  co_await invalidators_.run([&] {
    kernel_.forget_attributes(kRootIno);
    for (const auto* kind : {&inherited.directories, &inherited.files}) {
      for (const FuseIno ino : *kind) {
        if (!kernel_.forget_attributes(ino)) inodes_.forget_inherited(ino);
      }
    }
  });
  // The kernel walks through a directory without asking.
  for (const FuseIno ino : inherited.directories) {
    const InodePtr directory = inodes_.if_known(ino);
    if (directory) std::ignore = co_await fill_in(directory);
  }
}

bool Resumer::is_ready(FuseIno ino) const {
  if (!is_successor_) return true;
  const InodePtr inode = inodes_.if_known(ino);
  return !inode || (!is_placeholder(*inode) && !reopening_.lock()->contains(ino));
}

Async<> Resumer::restore(InodePtr inode) {
  co_await changed_.wait_until([&] { return !reopening_.lock()->contains(inode->ino); });
  co_return co_await fill_in(inode);
}

Task<> Resumer::fill_in_parent(InodePtr inode) {
  const InodePtr parent = inodes_.parent(*inode);
  if (parent) std::ignore = co_await fill_in(parent);
}

Async<Entry> Resumer::find(InodePtr inode) {
  Describe request;
  request.set_id(raw(inode->id));
  auto described = co_await cluster_.call_sequencer<Entry>(request);
  if (described ? described->seq() != 0 : described.error().code != ESTALE) co_return described;
  // The job has not touched it, so it is where it was or has gone.
  co_await fill_in_parent(inode);
  AncestorChain chain = inodes_.chain(*inode);
  const std::string name = chain.links(0).name();
  chain.mutable_links()->erase(chain.links().begin());
  if (chain.links().empty() || chain.links(0).mode() == 0) co_return fail(ESTALE);
  auto found = co_await names_.find(chain, name);
  if (found ? id_of(*found) != inode->id : found.error().code == ENOENT) co_return fail(ESTALE);
  co_return found;
}

Async<> Resumer::fill_in(InodePtr inode) {
  auto locked = inode->state.lock();
  if (locked->entry.mode() != 0) co_return Result<>{};
  const DentryKey place = dentry_of(locked->entry);
  locked.unlock();
  if (inode->id == kRoot) co_return co_await revalidator_.refresh(inode);
  const auto entry = co_await find(inode);
  if (!entry && entry.error().code != ESTALE) co_return Failure(entry.error());

  locked.relock();
  const bool is_there = entry && !entry->removed() && dentry_of(*entry) == place;
  const bool is_usable = entry && !(locked->is_placeholder() && locked->must_ignore(*entry));
  if (is_usable && locked->is_placeholder()) {
    locked->absorb(*entry);
    // The name by which the kernel knows it may be another's by now.
    locked->name_outdated = !is_there && !is_directory(*entry);
  }
  if (entry && !is_usable) {
    inodes_.supersede(*inode, std::move(locked));
  } else {
    locked.unlock();
  }
  if (const InodePtr directory = is_there ? nullptr : inodes_.find(place.first)) {
    invalidators_.post([this, ino = directory->ino, name = place.second] { kernel_.forget_name(ino, name); });
  }
  if (!is_usable) co_return fail(ESTALE);
  co_await fill_in_parent(inode);
  co_return Result<>{};
}

Async<> Resumer::take_up(InodePtr inode, const UnfinishedWrite& written) {
  CO_TRY(co_await fill_in(inode));
  if (written.has_failed()) co_return fail(EIO);
  auto locked = inode->state.lock();
  // An empty version confirms an earlier one, once the file is closed.
  UnfinishedWrite::Patch patch =
      written.missing_from(locked->content).value_or(UnfinishedWrite::Patch{.mtime = locked->entry.mtime()});
  locked.unlock();
  co_return co_await writer_.adopt(inode, std::move(patch.layout), patch.append, patch.mtime);
}

void Resumer::keep_if_deleted(const Inode& inode) {
  const auto locked = inode.state.lock();
  if (!locked->entry.removed()) return;
  for (const Extent& extent : locked->content.extents()) {
    const auto blob = extent.holder == buffer_.rank() ? buffer_.find(extent.blob) : nullptr;
    if (!blob) continue;
    blob->trust();
    buffer_.pin(blob->id)->kept = blob;
  }
}

Task<> Resumer::reopen(InodePtr inode, OpenFile file) {
  // Other nodes that ask for what was written here wait for it.
  Semaphore::Permit turn;
  if (file.written) turn = co_await inode->write_turn().turn.acquire();
  co_await changed_.wait_until([this] { return has_begun_; });
  auto reopening = file.written ? take_up(inode, *file.written) : fill_in(inode);
  auto reopened = co_await std::move(reopening);
  if (!reopened && file.written) {
    const auto locked = inode->state.lock();
    const Error& error = locked->writing->fail(
        {EIO, fmt::format("{} was being written when the daemon died, and some of that is lost",
                          printable(locked->entry.name()))});
    spdlog::warn("{}", error.message);
  }
  turn.reset();
  // A failure stays with the file.
  if (reopened && file.written) reopened = co_await committer_.commit(inode, false);
  for (const HandlePtr& handle : file.handles) {
    if (reopened) files_.complete_inherited(*handle);
  }
  if (reopened) keep_if_deleted(*inode);
  {
    const auto reopening_inodes = reopening_.lock();
    reopening_inodes->erase(reopening_inodes->find(inode->ino));
  }
  changed_.notify_all();
}

}  // namespace cistern::fs
