#include "meta/model/xattrs.hpp"
#include "meta/ops/ops.hpp"

// Changes to the names in directories.
namespace cistern::meta::ops {
namespace {

// ext4's limit, and Lustre's.
constexpr uint32_t kMaxLinks = 65000;

bool is_within(const Transaction& transaction, FileId id, FileId ancestor) {
  for (auto entry = transaction.object(id); entry; entry = transaction.object(parent_of(*entry))) {
    if (id_of(*entry) == ancestor) return true;
  }
  return false;
}

// The caller has seen to the children that the job has not touched.
Result<> may_replace(const Transaction& transaction, const Entry& entry, bool by_directory) {
  if (is_directory(entry) != by_directory) return fail(by_directory ? ENOTDIR : EISDIR);
  if (by_directory && transaction.journal().has_children(id_of(entry))) return fail(ENOTEMPTY);
  return {};
}

}  // namespace

Result<> make(Transaction& transaction, const Change::Make& request) {
  Entry entry = request.entry();
  LET(const Entry parent, transaction.directory(parent_of(entry)));
  if (transaction.child(dentry_of(entry))) return fail(EEXIST);
  inherit_permissions(entry, parent, request.umask());
  entry.set_atime(transaction.change().time());
  entry.set_mtime(transaction.change().time());
  entry.set_ctime(transaction.change().time());
  entry.set_links(is_directory(entry) ? 2 : 1);
  entry.mutable_content()->set_kept(0);
  entry.mutable_content()->set_size(is_directory(entry) ? 4096 : entry.target().size());
  entry.set_content_seq(transaction.seq());
  transaction.touch(parent, is_directory(entry) ? 1 : 0);
  transaction.name(entry, entry);
  transaction.record(Record::MAKE, entry);
  return {};
}

Result<> link(Transaction& transaction, const Change::Link& request) {
  LET(const Entry parent, transaction.directory(FileId{request.parent()}));
  const DentryKey place{id_of(parent), request.name()};
  if (transaction.child(place)) return fail(EEXIST);
  const auto before = transaction.object(FileId{request.id()});
  if (!before) return fail(ESTALE);
  if (is_directory(*before)) return fail(EPERM);
  if (before->links() >= kMaxLinks) return fail(EMLINK);
  Entry source = transaction.under_a_name(*before);
  if (source.removed()) return fail(ENOENT);
  source.set_linked(true);
  source.set_links(source.links() + 1);
  source.set_ctime(transaction.change().time());

  Entry entry = source;
  move_to(entry, place);
  entry.set_link(raw(job_id(stable_hash({entry.id(), transaction.seq()}))));
  transaction.touch(parent, 0);
  transaction.name(entry, *before);
  // From now on the first name's home must say that the file is linked.
  if (!before->linked()) transaction.name(source, *before);
  transaction.confirm(entry);
  transaction.record(Record::LINK, entry).set_source(link_of(source));
  return {};
}

Result<> remove(Transaction& transaction, const Change::Remove& request) {
  LET(const Entry parent, transaction.directory(FileId{request.parent()}));
  const auto entry = transaction.child({id_of(parent), request.name()});
  if (!entry) return fail(ENOENT);
  TRY(may_replace(transaction, *entry, request.directory()));
  transaction.touch(parent, is_directory(*entry) ? -1 : 0);
  transaction.free_name(*entry);
  transaction.record(Record::REMOVE, transaction.unname(*entry));
  return {};
}

Result<> rename(Transaction& transaction, const Change::Rename& request) {
  LET(const Entry from, transaction.directory(FileId{request.parent()}));
  LET(const Entry to, transaction.directory(FileId{request.new_parent()}));
  const auto before = transaction.child({id_of(from), request.name()});
  if (!before) return fail(ENOENT);
  const DentryKey destination{id_of(to), request.new_name()};
  const auto target = transaction.child(destination);
  if (target && request.no_replace()) return fail(EEXIST);
  if (target && target->id() == before->id()) return {};
  if (is_directory(*before) && is_within(transaction, id_of(to), id_of(*before))) return fail(EINVAL);
  if (target) TRY(may_replace(transaction, *target, is_directory(*before)));
  const int subdirectories = is_directory(*before) ? 1 : 0;
  transaction.touch(from, -subdirectories);
  transaction.touch(to, target ? 0 : subdirectories);

  // The new name comes first, so that the object is never without one.
  Entry entry = *before;
  move_to(entry, destination);
  entry.set_ctime(transaction.change().time());
  Effect& arrival = transaction.name(entry, *before);
  if (target) Transaction::displace(arrival, *target);
  if (target) transaction.unname(*target);
  Effect& departure = transaction.free_name(*before);
  // A kernel that still knows a directory by another name can't look it up in the course of a rename.
  if (is_directory(*before)) departure.set_in_kernels(true);

  transaction.confirm(entry);
  Record& record = transaction.record(Record::RENAME, entry);
  record.set_old_parent(request.parent());
  record.set_old_name(request.name());
  if (target) record.set_replaced(link_of(*target));
  return {};
}

}  // namespace cistern::meta::ops
