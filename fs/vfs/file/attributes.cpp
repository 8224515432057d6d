#include "fs/vfs/file/attributes.hpp"
#include "fs/bypass/protocol.hpp"

namespace cistern::fs {
namespace {

uint64_t space_taken(const InodeState& inode) {
  const Layout& layout = inode.view();
  const uint64_t whole = in_whole_blocks(layout.size());
  if (!is_file(inode.entry))
    return inode.entry.has_base() ? inode.entry.allocated() : is_directory(inode.entry) ? whole : 0;
  if (inode.entry.content_seq() == 0 && !inode.with_dirty) return inode.entry.allocated();
  const uint64_t base = std::min(inode.entry.allocated(), layout.kept().value_or(0));
  return std::min(whole, in_whole_blocks(base + layout.stored_bytes()));
}

}  // namespace

Attributes::Attributes(InodeTable& inodes, Revalidator& revalidator, KeptAttributes& kept_attributes,
                       MutationClient& changes, Writer& writer, Committer& committer, const User& user,
                       const Settings& settings)
    : inodes_(inodes),
      revalidator_(revalidator),
      kept_attributes_(kept_attributes),
      changes_(changes),
      writer_(writer),
      committer_(committer),
      user_(user),
      settings_(settings) {}

Status Attributes::describe(FuseIno ino, const InodeState& inode, Duration until_check) const {
  const Entry& entry = inode.entry;
  const Duration brief = std::min(until_check, settings_.attribute_life());
  Status status{.ino = ino};
  // A name is recalled when it changes, and checked when its object is used. Following a link is no use of
  // it, and nor is an `open` that the kernel does not tell of.
  if (!settings_.shared || kernels_keep_name(entry))
    status.keep_name = S_ISLNK(entry.mode()) || inode.may_be_open ? brief : 24h;
  if (!settings_.shared || kernels_keep_attributes(entry)) status.keep_attributes = brief;
  struct stat& stat = status.stat;
  stat.st_ino = entry.id();
  stat.st_mode = entry.mode();
  stat.st_nlink = entry.links();
  stat.st_uid = settings_.hides_owners ? user_.uid() : entry.uid();
  stat.st_gid = settings_.hides_owners ? user_.gid() : entry.gid();
  stat.st_rdev = entry.device();
  stat.st_size = static_cast<off_t>(S_ISLNK(entry.mode()) ? settings_.links.in_mount(entry.target()).size()
                                                          : inode.view().size());
  stat.st_blksize = bypass::kPreferredTransfer;
  stat.st_blocks = static_cast<blkcnt_t>(space_taken(inode) / 512);
  const bool with_dirty = inode.has_unjournaled_writes();
  const FileTime mtime = with_dirty ? settings_.store.rounded(inode.writing->dirty.mtime()) : entry.mtime();
  stat.st_atim = to_timespec(entry.atime());
  stat.st_mtim = to_timespec(mtime);
  stat.st_ctim = to_timespec(with_dirty ? std::max(mtime, entry.ctime()) : entry.ctime());
  return status;
}

Status Attributes::remember(const Entry& entry) { return as_known(*inodes_.remember(entry)); }

Status Attributes::as_known(Inode& inode) {
  const Duration until_check = revalidator_.visit(inode);
  const auto locked = inode.state.lock();
  return describe(inode.ino, *locked, until_check);
}

std::optional<Result<Status>> Attributes::try_get(Inode& inode) {
  const Duration until_check = revalidator_.visit(inode);
  const Duration kept = kept_attributes_.grant(inode);
  const auto locked = inode.state.lock();
  if (locked->is_unnamed() && !is_directory(locked->entry)) return fail(ESTALE);
  if (until_check == 0s || revalidator_.may_be_outdated(*locked)) return std::nullopt;
  Status status = describe(inode.ino, *locked, until_check);
  if (status.keep_attributes > 0s) status.keep_attributes = std::max(status.keep_attributes, kept);
  return status;
}

Async<Status> Attributes::get(InodePtr inode) {
  CO_TRY(co_await revalidator_.update(inode));
  const Duration until_check = revalidator_.visit(*inode);
  const auto locked = inode->state.lock();
  if (locked->is_unnamed() && !is_directory(locked->entry)) co_return fail(ESTALE);
  co_return describe(inode->ino, *locked, until_check);
}

bool Attributes::surely_grants(const Inode& inode, unsigned wanted) const {
  const auto locked = inode.state.lock();
  return locked->entry.mode() != 0 && user_.may_access(locked->entry, wanted);
}

Async<> Attributes::access(InodePtr inode, unsigned wanted) {
  CO_TRY(co_await get(inode));
  const auto locked = inode->state.lock();
  co_return user_.may_access(locked->entry, wanted);
}

Async<Status> Attributes::set(InodePtr inode, AttributeChange request) {
  if (!surely_grants(*inode, F_OK)) CO_TRY(co_await revalidator_.refresh(inode));
  // Earlier writes come first, or their version would undo what is set here.
  auto caught_up = request.size ? revalidator_.update(inode) : revalidator_.pull(inode);
  CO_TRY(co_await std::move(caught_up));
  Change::SetAttributes& fields = request.fields;
  // They can only be the ones that are shown, and `cp -a` must not take a file out of its project's group.
  if (settings_.hides_owners) {
    fields.clear_uid();
    fields.clear_gid();
  }
  const bool sets_fields = fields.ByteSizeLong() > 0;
  {
    const auto locked = inode->state.lock();
    const Entry& entry = locked->entry;
    if (locked->is_unnamed() && !is_directory(entry)) co_return fail(ESTALE);
    if (sets_fields) CO_TRY(user_.may_set(entry, fields, request.to_now));
    if (fields.has_mode())
      fields.set_mode(user_.permitted_mode(fields.mode(), fields.has_gid() ? fields.gid() : entry.gid()));
    if (request.size && !request.handle) CO_TRY(user_.may_access(entry, W_OK));
  }
  if (request.size) CO_TRY(co_await writer_.truncate(inode, request.handle, *request.size));
  // Without any field it is a `chown` to the same owner, which still counts as a change.
  if (sets_fields || !request.size) CO_TRY(co_await submit(inode, std::move(fields)));
  co_return as_known(*inode);
}

Async<> Attributes::submit(InodePtr inode, Change::SetAttributes fields) {
  CO_TRY(co_await committer_.commit(inode, false));
  fields.set_id(raw(inode->id));
  if (fields.has_atime()) fields.set_atime(settings_.store.rounded(fields.atime()));
  if (fields.has_mtime()) fields.set_mtime(settings_.store.rounded(fields.mtime()));
  Change change;
  *change.mutable_set_attributes() = std::move(fields);
  MutationClient::add_known(change, inodes_.chain(*inode));
  CO_LET(const Changed changed, co_await changes_.submit(std::move(change)));
  const auto locked = inode->state.lock();
  if (!locked->superseded) locked->absorb(changed.objects(0));
  co_return Result<>{};
}

}  // namespace cistern::fs
