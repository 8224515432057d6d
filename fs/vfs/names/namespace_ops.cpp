#include "fs/vfs/names/namespace_ops.hpp"

#include <climits>

#include "fs/vfs/names/paths.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {

NamespaceOps::NamespaceOps(Cluster& cluster, InodeTable& inodes, DirectoryClient& names,
                           Revalidator& revalidator, MutationClient& changes, Committer& committer,
                           const User& user, const Settings& settings)
    : cluster_(cluster),
      inodes_(inodes),
      names_(names),
      revalidator_(revalidator),
      changes_(changes),
      committer_(committer),
      user_(user),
      settings_(settings) {}

Async<AncestorChain> NamespaceOps::enter(InodePtr directory, unsigned rights) {
  AncestorChain chain = inodes_.chain(*directory);
  if (chain.links(0).mode() != 0 && user_.may_access(chain.links(0), rights)) co_return chain;
  // Someone may have opened it up.
  CO_TRY(co_await revalidator_.update(directory));
  chain = inodes_.chain(*directory);
  CO_TRY(user_.may_access(chain.links(0), rights));
  co_return chain;
}

Async<AncestorChain> NamespaceOps::enter_to_add(InodePtr directory, const std::string& name) {
  if (is_reserved({directory->id, name})) co_return fail(EPERM, "the name {} is reserved", printable(name));
  CO_LET(AncestorChain chain, co_await enter(directory, W_OK | X_OK));
  // In a directory that the job made, the sequencer knows every name that has come since the kernel's lookup.
  if (made_by_job(directory->id)) co_return chain;
  CO_LET(const auto existing, co_await find_in(chain, name));
  if (existing) co_return fail(EEXIST);
  co_return chain;
}

Async<std::optional<Entry>> NamespaceOps::find_in(const AncestorChain& directory, const std::string& name) {
  if (name.size() > NAME_MAX) co_return fail(ENAMETOOLONG);
  auto entry = co_await names_.find(directory, name);
  if (entry) co_return std::move(*entry);
  if (entry.error().code == ENOENT) co_return std::nullopt;
  co_return Failure(entry.error());
}

Async<Entry> NamespaceOps::find(InodePtr directory, std::string name) {
  CO_LET(const AncestorChain chain, co_await enter(directory, X_OK));
  CO_LET(auto entry, co_await find_in(chain, name));
  if (!entry) co_return fail(ENOENT);
  co_return std::move(*entry);
}

bool NamespaceOps::try_find(const Inode& directory, const std::string& name,
                            const DirectoryClient::TakeEntry& take) const {
  if (const auto locked = directory.state.lock();
      locked->entry.mode() == 0 || !user_.may_access(locked->entry, X_OK))
    return false;
  return name.size() <= NAME_MAX && names_.try_find(directory.id, name, take);
}

Async<std::vector<Entry>> NamespaceOps::list_after(InodePtr directory, std::string name, size_t limit) {
  CO_LET(const AncestorChain chain, co_await enter(directory, F_OK));
  co_return co_await names_.list_after(chain, name, limit);
}

void NamespaceOps::note_listed(Inode& directory, Instant began) {
  const auto [listing, expiry] = names_.leased_listing(directory.id);
  const auto locked = directory.state.lock();
  locked->listing = listing;
  locked->listing_expiry = std::min(expiry, began + settings_.attribute_life());
}

std::shared_ptr<const Listing> NamespaceOps::recent_listing(const Inode& directory) const {
  const auto locked = directory.state.lock();
  auto listing = locked->listing.lock();
  const bool holds =
      listing && listing->is_current && Clock::now() < locked->listing_expiry && cluster_.has_lease();
  return holds ? listing : nullptr;
}

Async<Entry> NamespaceOps::add(InodePtr directory, std::string name, NewObject object) {
  CO_LET(const AncestorChain chain, co_await enter_to_add(directory, name));
  Change change;
  change.mutable_make()->set_umask(object.umask);
  Entry& entry = *change.mutable_make()->mutable_entry();
  entry.set_id(raw(job_id(object.call != CallId{} ? raw(object.call) : random_number())));
  change.mutable_request_id()->set_call(raw(object.call));
  move_to(entry, {directory->id, name});
  entry.set_mode(object.mode);
  entry.set_mode_is_inherited(settings_.store.nfs4_acls);
  // Only root can give it away on the backing store.
  entry.set_uid(user_.uid() == 0 ? object.uid : user_.uid());
  entry.set_gid(user_.may_use_group(object.gid) ? object.gid : user_.gid());
  entry.set_device(object.device);
  entry.set_target(object.target);
  if (object.opened && settings_.shared) entry.add_writers(raw(cluster_.self()));
  MutationClient::add_known(change, chain);
  CO_LET(Changed changed, co_await changes_.submit(std::move(change)));
  co_return std::move(*changed.mutable_objects(0));
}

Async<Entry> NamespaceOps::make(InodePtr directory, std::string name, NewObject object) {
  // The kernel then looks the name up again.
  Result<Entry> made = fail(ESTALE);
  if (!object.is_made) made = co_await add(directory, name, object);
  if (object.is_made || (failed_with(made, EEXIST) && object.call != CallId{})) {
    if (auto found = co_await find(directory, name); found && id_of(*found) == job_id(raw(object.call)))
      made = std::move(found);
  }
  if (!made || !is_file(*made) || object.opened) co_return made;
  // A file appears on the backing store with its first version.
  Change empty;
  empty.mutable_write()->set_id(made->id());
  empty.mutable_write()->set_mtime(made->mtime());
  empty.mutable_write()->set_confirmed(true);
  CO_LET(const Changed changed, co_await changes_.submit(std::move(empty)));
  co_return changed.objects(0);
}

Async<Entry> NamespaceOps::link(InodePtr inode, InodePtr directory, std::string name) {
  CO_LET(const AncestorChain chain, co_await enter_to_add(directory, name));
  if (const auto locked = inode->state.lock(); locked->is_unnamed()) co_return fail(ESTALE);
  const AncestorChain source = inodes_.chain(*inode);
  CO_TRY(co_await journal_writes(source.links(0)));
  Change change;
  change.mutable_link()->set_id(raw(inode->id));
  change.mutable_link()->set_parent(raw(directory->id));
  change.mutable_link()->set_name(name);
  MutationClient::add_known(change, chain);
  MutationClient::add_known(change, source);
  CO_LET(const Changed changed, co_await changes_.submit(std::move(change)));
  co_return changed.objects(0);
}

// Before a rename or a link, at which the sequencer takes the file for complete.
Async<> NamespaceOps::journal_writes(const Entry& file) {
  CO_TRY(co_await revalidator_.ask_writers(file));
  if (const InodePtr inode = inodes_.find(id_of(file))) CO_TRY(co_await committer_.share(inode));
  co_return Result<>{};
}

// The sequencer may know none of the file's other names, so the next use must come by a lookup of one.
void NamespaceOps::note_lost_name(const Entry& loser) {
  const InodePtr inode = loser.linked() && !made_by_job(id_of(loser)) ? inodes_.find(id_of(loser)) : nullptr;
  if (!inode) return;
  const auto locked = inode->state.lock();
  if (dentry_of(locked->entry) == dentry_of(loser)) locked->name_outdated = true;
}

// The sequencer checks again, against the job's own changes.
Async<> NamespaceOps::check_removable(const AncestorChain& directory, const Entry& entry, bool as_directory) {
  CO_TRY(user_.may_unlink(directory.links(0), entry));
  if (!as_directory || !is_directory(entry)) co_return Result<>{};
  const AncestorChain inner = below(directory, entry);
  const std::string start;
  CO_LET(const auto children, co_await names_.list_after(inner, start, 1));
  if (!children.empty()) co_return fail(ENOTEMPTY);
  co_return Result<>{};
}

Async<> NamespaceOps::remove(InodePtr directory, std::string name, bool is_directory, CallId call) {
  CO_LET(const AncestorChain chain, co_await enter(directory, W_OK | X_OK));
  CO_LET(const auto entry, co_await find_in(chain, name));
  if (!entry) co_return fail(ENOENT);
  CO_TRY(co_await check_removable(chain, *entry, is_directory));
  Change change;
  change.mutable_remove()->set_parent(raw(directory->id));
  change.mutable_remove()->set_name(name);
  change.mutable_remove()->set_directory(is_directory);
  change.mutable_request_id()->set_call(raw(call));
  MutationClient::add_known(change, chain);
  MutationClient::add_known(change, *entry);
  CO_TRY(co_await changes_.submit(std::move(change)));
  note_lost_name(*entry);
  co_return Result<>{};
}

Async<> NamespaceOps::rename(InodePtr directory, std::string name, InodePtr new_directory,
                             std::string new_name, bool no_replace, CallId call) {
  if (is_reserved({new_directory->id, new_name}))
    co_return fail(EPERM, "the name {} is reserved", printable(new_name));
  CO_LET(const AncestorChain from, co_await enter(directory, W_OK | X_OK));
  CO_LET(const AncestorChain to, co_await enter(new_directory, W_OK | X_OK));
  CO_LET(const auto entry, co_await find_in(from, name));
  if (!entry) co_return fail(ENOENT);
  CO_TRY(user_.may_unlink(from.links(0), *entry));
  CO_LET(const auto target, co_await find_in(to, new_name));
  if (target && no_replace) co_return fail(EEXIST);
  if (target && target->id() != entry->id())
    CO_TRY(co_await check_removable(to, *target, is_directory(*entry)));
  // Its ".." changes.
  if (is_directory(*entry) && directory != new_directory) CO_TRY(user_.may_access(*entry, W_OK));
  CO_TRY(co_await journal_writes(*entry));

  Change change;
  Change::Rename& request = *change.mutable_rename();
  request.set_parent(raw(directory->id));
  request.set_name(name);
  request.set_new_parent(raw(new_directory->id));
  request.set_new_name(new_name);
  request.set_no_replace(no_replace);
  change.mutable_request_id()->set_call(raw(call));
  MutationClient::add_known(change, from);
  if (directory != new_directory) MutationClient::add_known(change, to);
  MutationClient::add_known(change, *entry);
  if (target) MutationClient::add_known(change, *target);
  CO_TRY(co_await changes_.submit(std::move(change)));
  if (target) note_lost_name(*target);
  note_lost_name(*entry);
  co_return Result<>{};
}

}  // namespace cistern::fs
