#include "fs/vfs/files.hpp"

#include <fcntl.h>

namespace cistern {
namespace {

// For smaller files, setting passthrough up costs more than it saves.
constexpr uint64_t kLeastForPassthrough = uint64_t{2} << 20U;

constexpr uint64_t kLeastForStreaming = uint64_t{32} << 20U;

}  // namespace

Files::Files(InodeTable& inodes, Reader& reader, Writer& writer, Buffer& buffer, Kernel& kernel,
             const User& user)
    : inodes_(inodes), reader_(reader), writer_(writer), buffer_(buffer), kernel_(kernel), user_(user) {}

Result<Opened> Files::open(const InodePtr& inode, int flags, bool created) {
  const int access = flags & O_ACCMODE;
  const bool writes = created || access != O_RDONLY || (flags & O_TRUNC) != 0;
  const auto handle = std::make_shared<Handle>(inode);
  Opened opened{.needs_flush = writes};

  std::unique_lock lock(inode->mutex);
  if (!created) TRY(user_.may_access(inode->entry, (writes ? W_OK : 0) | (access == O_WRONLY ? 0 : R_OK)));
  if (inode->superseded || (inode->name_outdated && inode->handles == 0)) return fail(ESTALE);
  const Seq version = inode->entry.content_seq();
  if (inode->passthrough && (writes || inode->passthrough->content_seq != version || inode->drafted)) {
    inode->superseded = true;
    lock.unlock();
    inodes_.supersede(*inode);
    return fail(ESTALE);
  }
  if (inode->handles++ == 0) {
    inode->pin_local_blobs(buffer_);
    if (!writes) try_passthrough(*inode);
  }
  if (writes) writer_.add_writer(*handle, flags, created);
  if (inode->passthrough) {
    opened.passthrough = inode->passthrough->id;
  } else {
    // The page cache would only slow a writer that can't read, and hold a large file a second time.
    const bool streams = !writes && inode->view().size() >= kLeastForStreaming;
    opened.direct = (access == O_WRONLY || streams) && kernel_.has_coherent_direct_io();
    opened.keeps_pages = inode->pages_seq == version;
    // Another open may rely on that only once this one is known to have reached the kernel.
    if (!opened.keeps_pages) handle->dropped_pages_for = version;
  }
  lock.unlock();

  const std::scoped_lock table_lock(mutex_);
  opened.handle = HandleId{++last_handle_};
  handles_[opened.handle] = handle;
  return opened;
}

void Files::try_passthrough(Inode& inode) {
  if (!kernel_.has_passthrough() || inode.view().size() < kLeastForPassthrough || inode.drafted) return;
  // Whoever follows a log would never see it grow.
  if (inode.writing && inode.writing->session.in_background(Clock::now())) return;
  auto whole = reader_.whole_file(inode);
  const auto id = whole ? kernel_.begin_passthrough(whole->file->get()) : std::nullopt;
  if (id) inode.passthrough = {*id, inode.entry.content_seq(), std::make_shared<Slice>(std::move(*whole))};
}

HandlePtr Files::at(HandleId id) const {
  const std::scoped_lock lock(mutex_);
  return handles_.at(id);
}

void Files::release(HandleId id) {
  std::unique_lock table_lock(mutex_);
  const auto released = handles_.extract(id);
  table_lock.unlock();
  if (!released) return;
  Handle& handle = *released.mapped();
  Inode& inode = *handle.inode;
  const std::scoped_lock lock(inode.mutex);
  if (handle.writes) writer_.remove_writer(handle);
  if (--inode.handles > 0) return;
  inode.pins.clear();
  if (inode.passthrough) kernel_.end_passthrough(inode.passthrough->id);
  inode.passthrough.reset();
}

void Files::release_all() {
  std::unique_lock lock(mutex_);
  const auto open_handles = handles_;
  lock.unlock();
  for (const auto& [id, handle] : open_handles) release(id);
}

}  // namespace cistern
