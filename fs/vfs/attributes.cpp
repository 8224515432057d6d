#include "fs/vfs/tree.hpp"

namespace cistern {
namespace {

// Programs size their buffers by it.
constexpr blksize_t kPreferredTransfer = 128 << 10;

}  // namespace

Attributes Tree::describe(const Inode& inode) const {
  const Entry& entry = inode.entry;
  Attributes attributes{.node = inode.node,
                        .keep_name = !shared_ || kernels_keep_name(entry),
                        .keep_attributes = !shared_ || kernels_keep_attributes(entry)};
  struct stat& status = attributes.status;
  status.st_ino = entry.id();
  status.st_mode = entry.mode();
  status.st_nlink = entry.links();
  status.st_uid = entry.uid();
  status.st_gid = entry.gid();
  status.st_rdev = entry.device();
  status.st_size = static_cast<off_t>(inode.view().size());
  status.st_blksize = kPreferredTransfer;
  const uint64_t stored = inode.view().kept().value_or(0) + inode.view().stored_bytes();
  status.st_blocks = (std::min(status.st_size, static_cast<off_t>(stored)) + 511) / 512;
  status.st_atim = to_timespec(entry.atime());
  status.st_mtim = to_timespec(inode.has_unjournaled_writes() ? inode.writing->draft.mtime() : entry.mtime());
  status.st_ctim = to_timespec(entry.ctime());
  return attributes;
}

Attributes Tree::remember(const Entry& entry) {
  const InodePtr inode = inodes_.remember(entry);
  const std::scoped_lock lock(inode->mutex);
  return describe(*inode);
}

std::optional<Result<Attributes>> Tree::attributes_here(const Inode& inode) const {
  const std::scoped_lock lock(inode.mutex);
  if (inode.name_outdated && inode.handles == 0 && !is_directory(inode.entry)) return fail(ESTALE);
  const Attributes attributes = describe(inode);
  const bool current = attributes.keep_attributes || inode.superseded || inode.entry.removed();
  if (!current || inode.entry.mode() == 0) return std::nullopt;
  return attributes;
}

Async<Attributes> Tree::attributes(InodePtr inode) {
  if (auto known = attributes_here(*inode)) co_return *known;
  CO_TRY(co_await refresh(*inode));
  const std::scoped_lock lock(inode->mutex);
  co_return describe(*inode);
}

// Asks the home of its last known name, or, if it has lost that, the sequencer.
Async<> Tree::refresh(Inode& inode) {
  Chain chain = inodes_.chain(inode);
  const Entry known = chain.links(0);
  chain.mutable_links()->erase(chain.links().begin());
  Result<Entry> entry = fail(ENOENT);
  if (!chain.links().empty() || inode.id == kRoot) entry = co_await names_.find(chain, known.name());
  if (inode.id != kRoot && (!entry || id_of(*entry) != inode.id)) {
    Describe request;
    request.set_id(raw(inode.id));
    entry = co_await cluster_.call_sequencer<Entry>(request, cluster_.peer_timeout());
  }
  if (!entry) co_return Failure(entry.error());
  const std::scoped_lock lock(inode.mutex);
  inode.absorb(*entry);
  co_return Result<>{};
}

Async<> Tree::access(InodePtr inode, unsigned wanted) {
  CO_TRY(co_await attributes(inode));
  const std::scoped_lock lock(inode->mutex);
  co_return user_.may_access(inode->entry, wanted);
}

Async<Attributes> Tree::set_attributes(InodePtr inode, AttributeChange request) {
  CO_LET(const Chain chain, co_await chain_of(*inode));
  const bool sets_fields = request.fields.ByteSizeLong() > 0;
  if (sets_fields) CO_TRY(user_.may_set(chain.links(0), request.fields, request.to_now));
  if (request.size && !request.handle) CO_TRY(user_.may_access(chain.links(0), W_OK));
  if (request.size) {
    const std::scoped_lock lock(inode->mutex);
    writer_.truncate(*inode, *request.size);
    if (request.handle) request.handle->wrote = true;
  }
  // Earlier writes come first, or their version would undo a time that is set here.
  if (sets_fields || !request.handle) CO_TRY(co_await writer_.commit(inode, false));
  if (sets_fields) {
    Change change;
    *change.mutable_set_attributes() = request.fields;
    change.mutable_set_attributes()->set_id(raw(inode->id));
    Changes::add_known(change, chain);
    CO_LET(const Changed changed, co_await changes_.submit(std::move(change)));
    const std::scoped_lock lock(inode->mutex);
    inode->absorb(changed.objects(0));
  }
  const std::scoped_lock lock(inode->mutex);
  co_return describe(*inode);
}

}  // namespace cistern
