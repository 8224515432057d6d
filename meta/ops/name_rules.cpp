#include "meta/model/xattrs.hpp"
#include "meta/ops/rules.hpp"

// Changes to the names in directories.
namespace cistern::rules {
namespace {

// ext4's limit, and Lustre's.
constexpr uint32_t kMostLinks = 65000;

bool is_within(const Ruling& ruling, FileId id, FileId ancestor) {
  for (auto entry = ruling.object(id); entry; entry = ruling.object(parent_of(*entry))) {
    if (id_of(*entry) == ancestor) return true;
  }
  return false;
}

// The caller has seen to the children that the job has not touched.
Result<> may_replace(const Ruling& ruling, const Entry& entry, bool by_directory) {
  if (is_directory(entry) != by_directory) return fail(by_directory ? ENOTDIR : EISDIR);
  if (by_directory && ruling.ledger().has_children(id_of(entry))) return fail(ENOTEMPTY);
  return {};
}

}  // namespace

Result<> make(Ruling& ruling, const Change::Make& request) {
  Entry entry = request.entry();
  LET(const Entry parent, ruling.directory(parent_of(entry)));
  if (ruling.child(place_of(entry))) return fail(EEXIST);
  inherit_permissions(entry, parent, request.umask());
  entry.set_atime(ruling.change().time());
  entry.set_mtime(ruling.change().time());
  entry.set_ctime(ruling.change().time());
  entry.set_links(is_directory(entry) ? 2 : 1);
  entry.mutable_content()->set_kept(0);
  entry.mutable_content()->set_size(is_directory(entry) ? 4096 : entry.target().size());
  entry.set_content_seq(ruling.seq());
  ruling.touch(parent, is_directory(entry) ? 1 : 0);
  ruling.name(entry, entry);
  ruling.record(Record::MAKE, entry);
  return {};
}

Result<> link(Ruling& ruling, const Change::Link& request) {
  LET(const Entry parent, ruling.directory(FileId{request.parent()}));
  const Place place{id_of(parent), request.name()};
  if (ruling.child(place)) return fail(EEXIST);
  const auto before = ruling.object(FileId{request.id()});
  if (!before) return fail(ESTALE);
  if (is_directory(*before)) return fail(EPERM);
  if (before->links() >= kMostLinks) return fail(EMLINK);
  Entry source = ruling.under_a_name(*before);
  if (source.removed()) return fail(ENOENT);
  source.set_linked(true);
  source.set_links(source.links() + 1);
  source.set_ctime(ruling.change().time());

  Entry entry = source;
  move_to(entry, place);
  entry.set_link(raw(job_id(stable_hash({entry.id(), ruling.seq()}))));
  ruling.touch(parent, 0);
  ruling.name(entry, *before);
  // From now on the first name's home must say that the file is linked.
  if (!before->linked()) ruling.name(source, *before);
  ruling.confirm(entry);
  ruling.record(Record::LINK, entry).set_source(link_of(source));
  return {};
}

Result<> remove(Ruling& ruling, const Change::Remove& request) {
  LET(const Entry parent, ruling.directory(FileId{request.parent()}));
  const auto entry = ruling.child({id_of(parent), request.name()});
  if (!entry) return fail(ENOENT);
  TRY(may_replace(ruling, *entry, request.directory()));
  ruling.touch(parent, is_directory(*entry) ? -1 : 0);
  ruling.free_name(*entry);
  ruling.record(Record::REMOVE, ruling.unname(*entry));
  return {};
}

Result<> rename(Ruling& ruling, const Change::Rename& request) {
  LET(const Entry from, ruling.directory(FileId{request.parent()}));
  LET(const Entry to, ruling.directory(FileId{request.new_parent()}));
  const auto before = ruling.child({id_of(from), request.name()});
  if (!before) return fail(ENOENT);
  const Place destination{id_of(to), request.new_name()};
  const auto target = ruling.child(destination);
  if (target && request.no_replace()) return fail(EEXIST);
  if (target && target->id() == before->id()) return {};
  if (is_directory(*before) && is_within(ruling, id_of(to), id_of(*before))) return fail(EINVAL);
  if (target) TRY(may_replace(ruling, *target, is_directory(*before)));
  const int subdirectories = is_directory(*before) ? 1 : 0;
  ruling.touch(from, -subdirectories);
  ruling.touch(to, target ? 0 : subdirectories);

  // The new name comes first, so that the object is never without one.
  Entry entry = *before;
  move_to(entry, destination);
  entry.set_ctime(ruling.change().time());
  Effect& arrival = ruling.name(entry, *before);
  if (target) Ruling::displace(arrival, *target);
  if (target) ruling.unname(*target);
  Effect& departure = ruling.free_name(*before);
  // A kernel that still knows a directory by another name can't look it up in the course of a rename.
  if (is_directory(*before)) departure.set_in_kernels(true);

  ruling.confirm(entry);
  Record& record = ruling.record(Record::RENAME, entry);
  record.set_old_parent(request.parent());
  record.set_old_name(request.name());
  if (target) record.set_replaced(link_of(*target));
  return {};
}

}  // namespace cistern::rules
