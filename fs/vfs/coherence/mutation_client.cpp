#include "fs/vfs/coherence/mutation_client.hpp"

namespace cistern::fs {
namespace {

// Invalidations can queue behind one that is blocked.
constexpr Duration kInvalidationTimeout = 250ms;

std::vector<FileId> locked_by(const Change& change) {
  if (change.has_make()) return {parent_of(change.make().entry())};
  if (change.has_link()) return {FileId{change.link().parent()}};
  if (change.has_remove()) return {FileId{change.remove().parent()}};
  if (change.has_rename()) return {FileId{change.rename().parent()}, FileId{change.rename().new_parent()}};
  if (change.has_set_attributes()) return {FileId{change.set_attributes().id()}};
  return {};
}

}  // namespace

MutationClient::MutationClient(Cluster& cluster, InodeTable& inodes, Kernel& kernel,
                               BlockingPool& invalidators, const User& user, const Settings& settings)
    : cluster_(cluster),
      journal_(cluster),
      inodes_(inodes),
      kernel_(kernel),
      invalidators_(invalidators),
      user_(user),
      settings_(settings),
      changed_(cluster.loop()) {
  cluster.on_epoch([this, was_member = false](const Epoch& before) mutable {
    if (cluster_.is_member(cluster_.self()) && std::exchange(was_member, true) &&
        cluster_.has_arrived(cluster_.self(), before))
      cluster_.loop().spawn([this] { return forget_everything(); });
  });
}

// Nothing was recalled from this node while it was excluded.
Task<> MutationClient::forget_everything() {
  inodes_.outdate_names();
  co_await invalidators_.run([this] {
    // First, since it takes no lock in the kernel.
    inodes_.for_each([this](const Inode& inode) { kernel_.forget_attributes(inode.ino); });
    inodes_.for_each([this](const Inode& inode) {
      auto locked = inode.state.lock();
      const DentryKey place = dentry_of(locked->entry);
      locked.unlock();
      if (const InodePtr directory = inodes_.find(place.first))
        kernel_.forget_name(directory->ino, place.second);
    });
  });
}

void MutationClient::add_known(Change& change, const AncestorChain& chain) {
  for (const Entry& link : chain.links()) add_known(change, link);
}

void MutationClient::add_known(Change& change, const Entry& entry) {
  if (entry.seq() == 0 || (entry.linked() && !entry.removed() && !made_by_job(id_of(entry))))
    *change.add_known() = entry;
}

Async<Changed> MutationClient::submit(Change change) {
  change.set_time(settings_.store.rounded(file_time_now()));
  const std::vector<FileId> locked = locked_by(change);
  held_.insert(locked.begin(), locked.end());
  changed_.notify_all();
  auto changed = co_await journal_.submit(std::move(change));
  for (const FileId directory : locked) held_.erase(held_.find(directory));
  if (changed) {
    for (const Entry& entry : changed->objects()) inodes_.absorb(entry);
  }
  co_return changed;
}

Task<> MutationClient::recalled(const Effect& effect, bool own) {
  const Entry& entry = effect.entry();
  // The kernel has seen its own change, but not that a directory's attributes will be changing from now on.
  if (own && !is_directory(entry)) co_return;
  const InodePtr inode = inodes_.absorb(entry);
  // The kernel may have been sent the old attributes, and have yet to make its inode of them.
  for (Backoff backoff(1ms); inode && !kernel_.forget_attributes(inode->ino) && inodes_.find(inode->id) &&
                             backoff.total() < kInvalidationTimeout;) {
    co_await cluster_.loop().sleep(backoff.next());
  }
  // The kernel would go on walking through a directory that may no longer be searched.
  const bool closed = is_directory(entry) && inode && id_of(entry) != kRoot && !user_.may_access(entry, X_OK);
  const bool was_absent = effect.outside() && !inode && !settings_.shared;
  // No `open` would come to send it to the successor.
  const bool is_replaced = inode && [&] {
    const auto locked = inode->state.lock();
    return locked->may_be_open && locked->superseded;
  }();
  if (effect.everywhere() || (!closed && !was_absent && !is_replaced && (own || effect.displaced() == 0)))
    co_return;
  // Forgetting a name takes the directory's lock. If a change of this node holds that, it may be waiting for
  // the very node that waits here. So the file also answers ESTALE, which makes the kernel look again.
  if (const InodePtr loser = own ? nullptr : inodes_.find(FileId{effect.displaced()})) {
    auto locked = loser->state.lock();
    locked->name_outdated = true;
    locked.unlock();
    kernel_.forget_attributes(loser->ino);
  }
  const DentryKey place = dentry_of(entry);
  co_await forget_name(place);
}

Task<> MutationClient::forget_name(const DentryKey& place) {
  const InodePtr directory = inodes_.find(place.first);
  if (!directory) co_return;
  const auto forgotten = std::make_shared<bool>(false);
  cluster_.loop().spawn([this, directory, name = place.second, forgotten]() -> Task<> {
    co_await invalidators_.run([&] { kernel_.forget_name(directory->ino, name); });
    *forgotten = true;
    changed_.notify_all();
  });
  co_await changed_.wait_until([&] { return *forgotten || held_.contains(directory->id); },
                               kInvalidationTimeout);
}

}  // namespace cistern::fs
