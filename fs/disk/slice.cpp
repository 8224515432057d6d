#include "fs/disk/slice.hpp"

#include <sys/mman.h>

namespace cistern::fs {
namespace {

// Saves a copy. The pages are brought in here, where a disk error is a result and not a SIGBUS; that needs
// Linux 5.14.
std::optional<Bytes> map_slice(const Slice& slice) {
  constexpr int kPopulateRead = 22;
  const size_t lead = slice.file_offset % ::sysconf(_SC_PAGESIZE);
  const size_t length = lead + slice.size;
  void* const start = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, slice.file->get(),
                             static_cast<off_t>(slice.file_offset - lead));
  if (start == MAP_FAILED) return std::nullopt;
  const std::shared_ptr<void> mapping(
      start, [length, pin = slice.pin, file = slice.file](void* mapped) { ::munmap(mapped, length); });
  if (::madvise(start, length, kPopulateRead) != 0) return std::nullopt;
  return Bytes{mapping, {static_cast<const char*>(start) + lead, slice.size}};
}

}  // namespace

Slice Slice::part(size_t offset, size_t length) const {
  return {pin, file, file_offset + offset, memory == nullptr ? nullptr : memory + offset, length};
}

Result<Bytes> Slice::load(BufferPool& pool) const {
  if (!file) return Bytes{pin, {memory, size}};
  const bool is_worth_mapping = size >= kBulkSize / 2 && !pool.is_registered();
  if (auto mapped = is_worth_mapping ? map_slice(*this) : std::nullopt) return std::move(*mapped);
  const MutableBuffer space = pool.take(size);
  LET(const size_t count, file->read_at(space.span, file_offset));
  if (count != size) return fail(EIO, "a file in the cache is shorter than it was");
  return space.first(count);
}

}  // namespace cistern::fs
