#include "fs/buffer/spills.hpp"

#include <fcntl.h>

#include "transport/rpc/secret.hpp"

namespace cistern::fs {

Spills::Spills(Cluster& cluster, const Backing& backing, BufferPool& buffers, BlockingPool& pool)
    : cluster_(cluster),
      backing_(backing.fenced([&cluster] { return cluster.has_lease(); })),
      buffers_(buffers),
      pool_(pool) {}

Async<Extent> Spills::append(std::optional<Open>& spill, std::string_view bytes) {
  if (!spill) spill.emplace(BlobId{random_number()}).slot = take_descriptor_slot();
  const std::string name = name_of(spill->blob);
  const auto attempt = [&]() -> Result<> {
    if (!spill->file) {
      LET(const BackingFile root, backing_.directory({}));
      // One that someone has deleted must not come back with zeros.
      LET(spill->file, root.open(name, O_WRONLY | (spill->size == 0 ? O_CREAT : 0), S_IRUSR | S_IWUSR));
    }
    auto written = spill->file->write(bytes, spill->size);
    if (spill->slot) return written;
    // Only the descriptor that wrote is sure to hear of an error.
    if (auto closed = std::exchange(spill->file, std::nullopt)->sync_and_close(); !closed)
      spill->health = closed;
    return written;
  };
  Result<> written;
  do {
    CO_TRY(co_await cluster_.await_lease());
    written = co_await pool_.run(attempt);
  } while (failed_with(written, ETIMEDOUT) && !cluster_.has_lease());
  CO_TRY(written);
  spill->size += bytes.size();
  co_return Extent{.length = bytes.size(),
                   .holder = kSpilled,
                   .blob = spill->blob,
                   .blob_offset = spill->size - bytes.size()};
}

Async<> Spills::finish(Open spill) {
  const auto finished = co_await pool_.run([&]() -> Result<> {
    if (auto file = std::exchange(spill.file, std::nullopt); file && spill.size > 0)
      TRY(file->sync_and_close());
    if (spill.size == 0) return {};
    TRY(spill.health);
    LET(const BackingFile root, backing_.directory({}));
    return root.sync_names();
  });
  if (!finished) std::ignore = co_await remove(spill.blob);
  co_return finished;
}

Async<Bytes> Spills::read(BlobId blob, uint64_t offset, uint64_t length) {
  const std::string name = name_of(blob);
  const MutableBuffer space = buffers_.take(length);
  co_return co_await pool_.run([&]() -> Result<Bytes> {
    LET(const BackingFile root, backing_.directory({}));
    LET(const BackingFile file, root.open_existing(name, O_RDONLY));
    LET(const size_t count, file.read(space.span, offset));
    if (count < length) return fail(ENOENT);
    return space.first(count);
  });
}

Async<> Spills::remove(BlobId blob) {
  const std::string name = name_of(blob);
  const auto removed = co_await pool_.run([&]() -> Result<> {
    LET(const BackingFile root, backing_.directory({}, true));
    return root.remove(name, false);
  });
  co_return failed_with(removed, ENOENT) ? Result<>{} : removed;
}

}  // namespace cistern::fs
