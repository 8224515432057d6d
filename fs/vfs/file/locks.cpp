#include "fs/vfs/file/locks.hpp"

#include <spdlog/spdlog.h>

namespace cistern::fs {

Locks::Locks(Cluster& cluster, InodeTable& inodes, Revalidator& revalidator, Kernel& kernel,
             BlockingPool& invalidators, const Settings& settings)
    : cluster_(cluster),
      inodes_(inodes),
      revalidator_(revalidator),
      kernel_(kernel),
      invalidators_(invalidators),
      settings_(settings),
      released_(cluster.loop()) {
  cluster.rpc().serve(this, &Locks::on_list);
  cluster.rpc().serve(this, &Locks::on_settle);
  cluster.on_epoch([this](const Epoch& before) {
    if (!cluster_.is_member(cluster_.self()) || cluster_.has_arrived(cluster_.self(), before)) forfeit();
    if (!cluster_.is_member(cluster_.self()) || inherited_.all().empty()) return;
    held_ = std::exchange(inherited_, {});
    if (!cluster_.member(cluster_.self())->resumes()) forfeit();
  });
}

void Locks::inherit(const std::set<HandleId>& open) {
  const auto owners = owners_.lock();
  kernel_.ledger().take<LockNote>([&](const LockNote& known, Ledger::Note note) {
    inherited_.set(known.lock());
    if (known.lock().mode() != Lock::FREE)
      owners->holders[holder_of(known.lock())] = HandleId{known.handle()};
    notes_.push_back(std::move(note));
  });
  std::erase_if(owners->holders, [&](const auto& item) {
    const Lock everything = all_of(item.first);
    if (!open.contains(item.second)) inherited_.set(everything);
    return !inherited_.holds_any(everything);
  });
}

Ledger::Note Locks::write_note(const Lock& lock) {
  LockNote note;
  *note.mutable_lock() = lock;
  const auto owners = owners_.lock();
  if (owners->holders.contains(holder_of(lock))) note.set_handle(raw(owners->holders.at(holder_of(lock))));
  return kernel_.ledger().add(note);
}

void Locks::hold(const Lock& lock) {
  held_.set(lock);
  notes_.push_back(write_note(lock));
  if (notes_.size() <= most_notes_) return;
  const std::vector<Lock> all = held_.all();
  for (const Lock& one : all) notes_.push_back(write_note(one));
  // Oldest first, so that no lock's note outlasts that of its end.
  while (notes_.size() > all.size()) notes_.pop_front();
  most_notes_ = 2 * all.size();
}

// Others may have had them meanwhile, so what was written under them must not be taken for the latest.
void Locks::forfeit() {
  if (!held_.all().empty()) notes_.clear();
  for (const Lock& lock : std::exchange(held_, {}).all()) {
    const InodePtr inode = inodes_.find(FileId{lock.file()});
    if (!inode) continue;
    const auto locked = inode->state.lock();
    const Error error{EIO, fmt::format("the lock on {} was lost while this node was out of the job",
                                       printable(locked->entry.name()))};
    spdlog::warn("{}", error.message);
    if (locked->writing && locked->writing->writers > 0) locked->writing->fail(error);
  }
}

Lock Locks::all_of(const Holder& holder) const {
  Lock lock;
  lock.set_file(raw(std::get<FileId>(holder)));
  lock.set_flock(std::get<bool>(holder));
  lock.set_owner(std::get<uint64_t>(holder));
  lock.set_rank(raw(cluster_.self()));
  lock.set_last(LockTable::kLastByte);
  return lock;
}

Async<std::optional<Lock>> Locks::ask(const Lock& lock, bool only_test, bool wait) {
  SetLock request;
  *request.mutable_lock() = lock;
  request.set_only_test(only_test);
  request.set_wait(wait);
  for (;;) {
    request.set_epoch(cluster_.epoch().number());
    request.set_number(++last_request_);
    awaited_.insert(request.number());
    request.set_first_awaited(*awaited_.begin());
    const auto answer = co_await cluster_.call_home<LockAnswer>(lock.file(), request);
    awaited_.erase(request.number());
    if (!answer) co_return fail(ENOLCK, "can't lock: {}", answer.error().text());
    if (answer->has_conflict()) co_return answer->conflict();
    // The home has done nothing, or the next may have gathered this node's locks without it.
    if (answer->epoch() != request.epoch() || answer->epoch() < cluster_.epoch().number()) continue;
    if (!only_test && lock.mode() != Lock::FREE) hold(lock);
    co_return std::nullopt;
  }
}

// A lock whose file has just been closed is not in the way, though its node may have yet to hear of that.
Async<std::optional<Lock>> Locks::ask_settled(const Lock& lock, bool only_test) {
  const SettleLocks request;
  for (std::set<uint32_t> settled;;) {
    CO_LET(auto conflict, co_await ask(lock, only_test, false));
    if (!conflict || !settled.insert(conflict->rank()).second) co_return conflict;
    std::ignore = co_await cluster_.call(Rank{conflict->rank()}, request, cluster_.peer_timeout());
  }
}

Async<std::optional<Lock>> Locks::test(HandlePtr handle, Lock lock) {
  lock.set_file(raw(handle->inode->id));
  lock.set_rank(raw(cluster_.self()));
  CO_LET(auto conflict, co_await ask_settled(lock, true));
  // It would name some other process here.
  if (conflict && conflict->rank() != lock.rank()) conflict->clear_pid();
  co_return conflict;
}

Async<> Locks::set(HandlePtr handle, Lock lock, GivesUp gives_up) {
  lock.set_file(raw(handle->inode->id));
  lock.set_rank(raw(cluster_.self()));
  if (lock.mode() == Lock::FREE) co_return co_await unlock(*handle, lock);
  // The kernel may give the next open file the owner of one that it has just closed.
  while (!take_over(holder_of(lock), handle->id)) co_await released_.wait();
  auto granted = co_await acquire(handle, lock, std::move(gives_up));
  const auto owners = owners_.lock();
  if (granted) owners->holders.try_emplace(holder_of(lock), handle->id);
  if (!held_.holds_any(lock)) owners->holders.erase(holder_of(lock));
  co_return granted;
}

bool Locks::take_over(const Holder& holder, HandleId handle) {
  const auto owners = owners_.lock();
  if (owners->releasing.contains(holder)) return false;
  owners->holders[holder] = handle;
  return true;
}

Async<> Locks::acquire(HandlePtr handle, Lock lock, GivesUp gives_up) {
  const InodePtr inode = handle->inode;
  // Turning it into a shared lock lets others in.
  if (settings_.shared && handle->writes && lock.mode() == Lock::SHARED && held_.holds_any(lock))
    co_await forget_pages(*inode);
  auto conflict = gives_up ? ask(lock, false, false) : ask_settled(lock, false);
  CO_LET(auto in_the_way, co_await std::move(conflict));
  // As on Linux, or two that both want to upgrade would wait for each other.
  if (in_the_way && lock.flock()) CO_TRY(co_await unlock(*handle, lock));
  while (in_the_way) {
    if (!gives_up) co_return fail(EAGAIN);
    if (gives_up()) co_return fail(EINTR);
    CO_LET(in_the_way, co_await ask(lock, false, true));
  }
  {
    const auto locked = inode->state.lock();
    locked->was_locked = true;
    locked->is_database = locked->is_database || !lock.flock();
  }
  auto seen = co_await see_latest(inode);
  // Its caller was killed meanwhile.
  if (const auto locked = inode->state.lock(); handle->released) seen = fail(EINTR);
  if (!seen) std::ignore = co_await unlock(*handle, lock);
  co_return seen;
}

// Whether the file has changed in a way that this inode will never show.
Task<bool> Locks::is_left_behind(const Inode& inode) {
  auto locked = inode.state.lock();
  const bool outdated = locked->passthrough && locked->passthrough->version != locked->version;
  if (!locked->superseded) co_return outdated;
  const Entry own = locked->entry;
  locked.unlock();
  const auto differs = [&](const Entry& latest) {
    return latest.content_seq() != own.content_seq() || !same_version(latest.base(), own.base());
  };
  if (const InodePtr successor = inodes_.find(inode.id)) {
    const auto successor_state = successor->state.lock();
    if (successor_state->with_dirty || differs(successor_state->entry)) co_return true;
  }
  Describe request;
  request.set_id(own.id());
  const auto latest = co_await cluster_.call_sequencer<Entry>(request);
  co_return outdated || (latest && (differs(*latest) || !latest->writers().empty()));
}

Async<> Locks::see_latest(InodePtr inode) {
  CO_TRY(co_await revalidator_.update(inode));
  const bool left_behind = co_await is_left_behind(*inode);
  auto locked = inode->state.lock();
  if (left_behind)
    co_return fail(ESTALE, "{} is open in an older version than the present one; open it again",
                   printable(locked->entry.name()));
  const uint64_t version = locked->version;
  if (!settings_.shared || locked->pages_version == version) co_return Result<>{};
  locked.unlock();
  co_await forget_pages(*inode);
  locked.relock();
  locked->pages_version = version;
  co_return Result<>{};
}

Task<> Locks::forget_pages(const Inode& inode) {
  co_await invalidators_.run([&] { kernel_.forget_pages(inode.ino); });
}

Async<> Locks::unlock(const Handle& handle, Lock lock) {
  lock.set_mode(Lock::FREE);
  if (!held_.holds_any(lock)) co_return Result<>{};
  // The next holder asks for what was written, but can't for what is still in a mapping.
  if (settings_.shared && handle.writes) co_await forget_pages(*handle.inode);
  hold(lock);
  if (!held_.holds_any(lock)) {
    const auto owners = owners_.lock();
    owners->holders.erase(holder_of(lock));
  }
  CO_TRY(co_await ask(lock, false, false));
  co_return Result<>{};
}

bool Locks::has_or_awaits(FileId file, bool is_flock, uint64_t owner) const {
  return owners_.lock()->holders.contains({file, is_flock, owner});
}

Async<> Locks::release_ranges(HandlePtr handle, uint64_t owner) {
  co_return co_await unlock(*handle, all_of({handle->inode->id, false, owner}));
}

void Locks::release(const HandlePtr& handle) {
  const FileId file = handle->inode->id;
  const auto owners = owners_.lock();
  for (auto held = owners->holders.lower_bound({file, false, 0});
       held != owners->holders.end() && std::get<FileId>(held->first) == file; ++held) {
    if (held->second != handle->id) continue;
    owners->releasing.insert(held->first);
    cluster_.loop().spawn([this, handle, holder = held->first]() -> Task<> {
      const auto unlocked = co_await unlock(*handle, all_of(holder));
      if (!unlocked) spdlog::warn("{}", unlocked.error().text());
      owners_.lock()->releasing.erase(holder);
      released_.notify_all();
    });
  }
}

Async<LockList> Locks::on_list(const ListLocks& request) {
  cluster_.adopt(request.epoch());
  LockList list;
  for (const Lock& lock : held_.all()) {
    if (home_of(request.epoch(), lock.file()) == Rank{request.home()}) *list.add_locks() = lock;
  }
  co_return list;
}

Async<> Locks::on_settle(const SettleLocks& /*request*/) {
  co_await invalidators_.run([this] { kernel_.catch_up(); });
  co_await released_.wait_until(
      [this] {
        const auto owners = owners_.lock();
        return owners->releasing.empty();
      },
      1s);
  co_return Result<>{};
}

}  // namespace cistern::fs
