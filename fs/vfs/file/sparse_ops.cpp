#include "fs/vfs/file/sparse_ops.hpp"

#include <fcntl.h>

namespace cistern::fs {

SparseOps::SparseOps(InodeTable& inodes, Revalidator& revalidator, Writer& writer, Locator& locator,
                     Kernel& kernel, BlockingPool& invalidators)
    : inodes_(inodes),
      revalidator_(revalidator),
      writer_(writer),
      locator_(locator),
      kernel_(kernel),
      invalidators_(invalidators) {}

Async<std::optional<uint64_t>> SparseOps::seek_in_base(const Inode& inode, uint64_t offset, bool data) {
  const AncestorChain chain = inodes_.chain(inode);
  const std::optional<uint64_t> all_data = data ? std::optional(offset) : std::nullopt;
  if (chain.links(0).allocated() >= chain.links(0).base().size()) co_return all_data;
  std::optional<uint64_t> found;
  const Locator::Work seek = [&](const BackingFile& file) -> Result<> {
    LET(found, file.seek(offset, data));
    return {};
  };
  // Calling a hole data is never wrong.
  co_return co_await locator_.visit(chain, O_RDONLY, seek) ? found : all_data;
}

Async<uint64_t> SparseOps::seek(InodePtr inode, uint64_t offset, bool data) {
  CO_TRY(co_await revalidator_.update(inode));
  auto locked = inode->state.lock();
  if (locked->writing && locked->writing->writers > 0) {
    // What was stored through a mapping is data too.
    locked.unlock();
    co_await invalidators_.run([&] { kernel_.forget_pages(inode->ino); });
    locked.relock();
  }
  if (offset >= locked->view().size()) co_return fail(ENXIO);
  while (offset < locked->view().size()) {
    const auto extent = locked->view().extent_from(offset);
    const uint64_t gap_end = extent ? extent->offset : locked->view().size();
    const uint64_t base_end = std::min(gap_end, locked->view().kept().value_or(0));
    if (offset < base_end) {
      locked.unlock();
      CO_LET(const auto found, co_await seek_in_base(*inode, offset, data));
      if (found && *found < base_end) co_return *found;
      locked.relock();
      offset = base_end;
    } else if (const bool in_extent = extent && extent->offset <= offset;
               data == (in_extent && !extent->is_hole())) {
      co_return offset;
    } else {
      offset = in_extent ? extent->end() : gap_end;
    }
  }
  if (data) co_return fail(ENXIO);
  co_return locked->view().size();
}

Async<> SparseOps::allocate(HandlePtr handle, int mode, uint64_t offset, uint64_t length) {
  constexpr int kZeroes = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
  if ((mode & ~(kZeroes | FALLOC_FL_KEEP_SIZE)) != 0) co_return fail(EOPNOTSUPP);
  const bool punches = (mode & FALLOC_FL_PUNCH_HOLE) != 0;
  if (!punches && offset + length > kLargestFile) co_return fail(EFBIG);
  CO_TRY(co_await revalidator_.update(handle->inode));
  auto locked = handle->inode->state.lock();
  const uint64_t size = locked->view().size();
  locked.unlock();
  // Nothing can be reserved on the store before the drain, but what it has no room for is refused.
  if (const uint64_t from = std::max(offset, size); !punches && offset + length > from) {
    const auto space = co_await locator_.space();
    if (space && space->f_blocks > 0 && (offset + length - from) / space->f_frsize > space->f_bavail)
      co_return fail(ENOSPC);
  }
  Layout patch;
  if ((mode & kZeroes) != 0 && offset < size) patch.punch(offset, std::min(offset + length, size));
  if ((mode & FALLOC_FL_KEEP_SIZE) == 0 && offset + length > size) patch.extend(offset + length);
  if (patch.changes_nothing()) co_return Result<>{};
  co_return co_await writer_.reshape(handle, std::move(patch));
}

}  // namespace cistern::fs
