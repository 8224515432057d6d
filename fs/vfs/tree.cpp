#include "fs/vfs/tree.hpp"

#include <climits>

#include "fs/backing/backing.hpp"
#include "transport/secret.hpp"

namespace cistern {

Tree::Tree(Cluster& cluster, InodeTable& inodes, Names& names, Changes& changes, Writer& writer,
           const User& user, bool shared)
    : cluster_(cluster),
      inodes_(inodes),
      names_(names),
      changes_(changes),
      writer_(writer),
      user_(user),
      shared_(shared) {}

Async<Chain> Tree::chain_of(Inode& inode) {
  Chain chain = inodes_.chain(inode);
  if (chain.links(0).mode() != 0) co_return chain;
  CO_TRY(co_await refresh(inode));
  co_return inodes_.chain(inode);
}

Async<Chain> Tree::chain_to_change(Inode& directory) {
  CO_LET(Chain chain, co_await chain_of(directory));
  if (user_.may_access(chain.links(0), W_OK | X_OK)) co_return chain;
  // Another node may have opened it up.
  CO_TRY(co_await refresh(directory));
  chain = inodes_.chain(directory);
  CO_TRY(user_.may_access(chain.links(0), W_OK | X_OK));
  co_return chain;
}

Async<std::optional<Entry>> Tree::find_in(const Chain& directory, const std::string& name) {
  if (name.size() > NAME_MAX) co_return fail(ENAMETOOLONG);
  auto entry = co_await names_.find(directory, name);
  if (entry) co_return std::move(*entry);
  if (entry.error().code == ENOENT) co_return std::nullopt;
  co_return Failure(entry.error());
}

Async<Entry> Tree::find(InodePtr directory, std::string name) {
  CO_LET(const Chain chain, co_await chain_of(*directory));
  CO_LET(auto entry, co_await find_in(chain, name));
  if (!entry) co_return fail(ENOENT);
  co_return std::move(*entry);
}

Async<std::vector<Entry>> Tree::list_after(InodePtr directory, std::string name, size_t limit) {
  CO_LET(const Chain chain, co_await chain_of(*directory));
  co_return co_await names_.list_after(chain, name, limit);
}

Async<Entry> Tree::make(InodePtr directory, std::string name, mode_t mode, std::string target) {
  const Place place{directory->id, name};
  if (is_reserved(place)) co_return fail(EPERM, "the name {} is reserved", printable(name));
  CO_LET(const Chain chain, co_await chain_to_change(*directory));
  // In a directory that the job made, the sequencer knows every name.
  if (!made_by_job(directory->id)) {
    CO_LET(const auto existing, co_await find_in(chain, name));
    if (existing) co_return fail(EEXIST);
  }
  Change change;
  Entry& entry = *change.mutable_make()->mutable_entry();
  entry.set_id(raw(job_id(random_number())));
  move_to(entry, place);
  entry.set_mode(mode);
  entry.set_uid(user_.uid());
  entry.set_gid(user_.gid());
  entry.set_target(target);
  Changes::add_known(change, chain);
  CO_LET(const Changed changed, co_await changes_.submit(std::move(change)));
  co_return changed.objects(0);
}

// The sequencer checks again, against the job's own changes.
Async<> Tree::check_removable(const Chain& directory, const Entry& entry, bool as_directory) {
  CO_TRY(user_.may_unlink(directory.links(0), entry));
  if (!as_directory || !is_directory(entry) || made_by_job(id_of(entry))) co_return Result<>{};
  Chain inner;
  *inner.add_links() = entry;
  inner.MergeFrom(directory);
  const std::string start;
  CO_LET(const auto children, co_await names_.list_after(inner, start, 1));
  if (!children.empty()) co_return fail(ENOTEMPTY);
  co_return Result<>{};
}

Async<> Tree::remove(InodePtr directory, std::string name, bool is_directory) {
  CO_LET(const Chain chain, co_await chain_to_change(*directory));
  CO_LET(const auto entry, co_await find_in(chain, name));
  if (!entry) co_return fail(ENOENT);
  CO_TRY(co_await check_removable(chain, *entry, is_directory));
  Change change;
  change.mutable_remove()->set_parent(raw(directory->id));
  change.mutable_remove()->set_name(name);
  change.mutable_remove()->set_directory(is_directory);
  Changes::add_known(change, chain);
  Changes::add_known(change, *entry);
  CO_TRY(co_await changes_.submit(std::move(change)));
  co_return Result<>{};
}

Async<> Tree::rename(InodePtr directory, std::string name, InodePtr new_directory, std::string new_name,
                     bool no_replace) {
  if (is_reserved({new_directory->id, new_name}))
    co_return fail(EPERM, "the name {} is reserved", printable(new_name));
  CO_LET(const Chain from, co_await chain_to_change(*directory));
  CO_LET(const Chain to, co_await chain_to_change(*new_directory));
  CO_LET(const auto entry, co_await find_in(from, name));
  if (!entry) co_return fail(ENOENT);
  CO_TRY(user_.may_unlink(from.links(0), *entry));
  CO_LET(const auto target, co_await find_in(to, new_name));
  if (target && no_replace) co_return fail(EEXIST);
  if (target && target->id() != entry->id())
    CO_TRY(co_await check_removable(to, *target, is_directory(*entry)));
  // Renaming a file that is still open says that it is complete.
  if (const InodePtr inode = inodes_.find(id_of(*entry))) CO_TRY(co_await writer_.commit(inode, true));

  Change change;
  Change::Rename& request = *change.mutable_rename();
  request.set_parent(raw(directory->id));
  request.set_name(name);
  request.set_new_parent(raw(new_directory->id));
  request.set_new_name(new_name);
  request.set_no_replace(no_replace);
  Changes::add_known(change, from);
  if (directory != new_directory) Changes::add_known(change, to);
  Changes::add_known(change, *entry);
  if (target) Changes::add_known(change, *target);
  CO_TRY(co_await changes_.submit(std::move(change)));
  co_return Result<>{};
}

}  // namespace cistern
