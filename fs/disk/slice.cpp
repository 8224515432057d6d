#include "fs/disk/slice.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "fs/disk/local_disk.hpp"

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

bool is_mostly_in_memory(const Slice& slice) {
  void* const start = ::mmap(nullptr, slice.size, PROT_READ, MAP_SHARED, slice.file->get(),
                             static_cast<off_t>(slice.file_offset));
  if (start == MAP_FAILED) return false;
  std::vector<unsigned char> pages((slice.size - 1) / ::sysconf(_SC_PAGESIZE) + 1);
  ::mincore(start, slice.size, pages.data());
  ::munmap(start, slice.size);
  const auto resident = std::ranges::count_if(pages, [](unsigned char page) { return (page & 1U) != 0; });
  return std::cmp_greater(2 * resident, pages.size());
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

std::optional<Bytes> Slice::load_directly(BufferPool& pool) const {
  if (is_mostly_in_memory(*this)) return std::nullopt;
  const UniqueFd direct(
      ::open(fmt::format("/proc/self/fd/{}", file->get()).c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC));
  if (!direct) return std::nullopt;
  const MutableBuffer space = pool.take(kBulkSize);
  const size_t length = std::min<size_t>(in_whole_blocks(size), kBulkSize);
  const ssize_t count = ::pread(direct.get(), space.span.data(), length, static_cast<off_t>(file_offset));
  return std::cmp_less(count, size) ? std::nullopt : std::optional(space.first(size));
}

}  // namespace cistern::fs
