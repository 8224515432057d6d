#include "fs/vfs/file/implicit_handles.hpp"

namespace cistern::fs {

Result<HandlePtr> ImplicitHandles::for_reading(const InodePtr& inode, pid_t thread) {
  const bool is_large = inode->state.lock()->content.size() >= kChunkSize;
  if (is_large) return for_following(inode, thread);
  // A smaller one comes whole with its first read, so nothing need outlast that.
  LET(const HandlePtr handle, files_.open_implicitly(inode));
  return HandlePtr(handle.get(), [&files = files_, handle](Handle*) { files.release(handle->id); });
}

Result<HandlePtr> ImplicitHandles::for_locking(const InodePtr& inode, pid_t thread, uint64_t owner,
                                               bool is_flock) {
  return keep(inode, thread, is_flock ? Use::kFlock : Use::kRanges, owner);
}

Result<HandlePtr> ImplicitHandles::keep(const InodePtr& inode, pid_t thread, Use use, uint64_t owner) {
  const Key key{inode->ino, use, owner};
  auto table = table_.lock();
  if (use == Use::kReading && table->kept.contains(key)) return table->kept.at(key).handle;
  table.unlock();
  // Each time, since the kernel may give the owner of a file that has been closed to another process.
  const Lineage lineage = lineage_of(thread);
  const bool is_shared = use == Use::kFlock && OpenFiles(lineage.parent).shows(inode->id);
  table.relock();
  if (!table->kept.contains(key)) {
    LET(HandlePtr handle, files_.open_implicitly(inode));
    table->kept[key].handle = std::move(handle);
  }
  Kept& kept = table->kept.at(key);
  kept = {kept.handle, lineage.process, is_shared ? lineage.parent : 0, ++table->uses};
  if (use != Use::kReading) write_note(kept, use, owner);
  if (!std::exchange(table->is_watched, true)) loop_.spawn([this] { return watch(); });
  return kept.handle;
}

void ImplicitHandles::write_note(const Kept& kept, Use use, uint64_t owner) {
  HandleNote note;
  note.set_handle(raw(kept.handle->id));
  note.set_ino(raw(kept.handle->inode->ino));
  HandleNote::Implicit& implicit = *note.mutable_implicit();
  implicit.set_is_flock(use == Use::kFlock);
  implicit.set_owner(owner);
  implicit.set_process(kept.process);
  implicit.set_sharer(kept.sharer);
  const auto locked = kept.handle->inode->state.lock();
  note.set_stamp(stamp_of(locked->entry));
  kept.handle->note = ledger_.add(note);
}

void ImplicitHandles::inherit(HandlePtr handle, const HandleNote::Implicit& known) {
  const Key key{handle->inode->ino, known.is_flock() ? Use::kFlock : Use::kRanges, known.owner()};
  const auto table = table_.lock();
  table->kept[key] = {std::move(handle), known.process(), known.sharer(), ++table->uses};
  if (!std::exchange(table->is_watched, true)) loop_.spawn([this] { return watch(); });
}

void ImplicitHandles::release_closed() {
  auto table = table_.lock();
  std::vector<std::pair<Key, Kept>> latest_first(table->kept.begin(), table->kept.end());
  table.unlock();
  std::ranges::sort(latest_first, std::greater(), [](const auto& one) { return one.second.used; });
  std::map<pid_t, OpenFiles> open;
  const auto descriptors = [&](pid_t process, FileId file) {
    return process == 0 ? 0 : open.try_emplace(process, process).first->second.descriptors_of(file);
  };
  // Each `flock` has a descriptor of its own, so a process that has fewer has closed its earliest.
  std::map<std::pair<pid_t, FileId>, size_t> flocks;
  for (const auto& [key, kept] : latest_first) {
    const FileId file = kept.handle->inode->id;
    const bool has_lock =
        locks_.has_or_awaits(file, std::get<Use>(key) == Use::kFlock, std::get<uint64_t>(key));
    const bool is_flock = has_lock && std::get<Use>(key) == Use::kFlock;
    // A process outside the daemon's namespace has no id here, and keeps its lock until it unlocks.
    if (kept.process == 0 && has_lock) continue;
    const auto has_it = [&](pid_t process) {
      return descriptors(process, file) > (is_flock ? flocks[{process, file}]++ : 0);
    };
    if (has_it(kept.process) || has_it(kept.sharer)) continue;
    table.relock();
    const auto present = table->kept.find(key);
    if (present != table->kept.end() && present->second.used == kept.used) {
      table->kept.erase(present);
      files_.release(kept.handle->id);
    }
    table.unlock();
  }
}

Task<> ImplicitHandles::watch() {
  for (bool is_watched = true; is_watched;) {
    co_await loop_.sleep(500ms);
    co_await pool_.run([&] {
      release_closed();
      const auto table = table_.lock();
      is_watched = table->is_watched = !table->kept.empty();
    });
  }
}

}  // namespace cistern::fs
