#include "fs/cache/fetch/store_reader.hpp"

#include <fcntl.h>

namespace cistern::fs {

Async<Bytes> StoreReader::read(const Source& source, uint64_t index) {
  return read(source, index, {0, chunk_length(source.size(), index)});
}

Async<Bytes> StoreReader::read(const Source& source, uint64_t index, ByteRange range) {
  const MutableBuffer space = buffers_.take(range.length);
  size_t count = 0;
  const Locator::Work read = [&](const BackingFile& file) -> Result<> {
    LET(count, file.read(space.span, source.file_offset() + index * kChunkSize + range.offset));
    return {};
  };
  const Instant began = Clock::now();
  CO_TRY(co_await locator_.visit(source.chain(), O_RDONLY, read));
  selector_.note_time(std::nullopt, space.span.size(), Clock::now() - began, Clock::now());
  stats_.backing_times.note(Clock::now() - began);
  stats_.backing_bytes += count;
  if (count < space.span.size()) {
    if (!source.chain().links(0).has_base()) co_return fail(ESTALE);
    // The job has truncated the base, so nobody is shown this part.
    std::ranges::fill(space.span.subspan(count), '\0');
  }
  co_return space.first(space.span.size());
}

}  // namespace cistern::fs
