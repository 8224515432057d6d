#include "fs/buffer/blob_write.hpp"

#include "transport/base/descriptor_budget.hpp"

namespace cistern::fs {

namespace {

std::optional<Buffer::PackedRange> write_to_pack(Buffer& buffer, std::string_view data) {
  auto range = buffer.reserve_in_pack(data.size());
  if (!range) return range;
  const auto file = range->blob->open();
  if (file && (*file)->write_at(data, range->offset)) return range;
  buffer.end_pack();
  return std::nullopt;
}

}  // namespace

Result<> BlobWrite::run(Buffer& buffer, std::string_view data) {
  if (may_pack) packed = write_to_pack(buffer, data);
  if (packed) return {};
  if (!blob->file.disk().reserve(unreserved, EvictionClass::kUndrained)) {
    const auto has_room = [&](LocalDisk* disk) {
      return disk != &blob->file.disk() && !disk->refuses_blobs &&
             disk->reserve(blocks.length, EvictionClass::kUndrained);
    };
    const auto other = std::ranges::find_if(buffer.disks().for_new(), has_room);
    if (other == buffer.disks().for_new().end()) return fail(ENOSPC);
    blob = buffer.make_blob(*other);
    descriptor.reset();
    unreserved = blocks.length;
  }
  blob->file.charge(unreserved);
  has_reserved = true;
  auto file = descriptor;
  if (!file) {
    LET(file, blob->open());
    descriptor = keep_open(file);
  }
  const auto read_back = [&](uint64_t from, uint64_t length) -> Result<std::string> {
    std::string bytes(length, '\0');
    TRY(file->read_at(bytes, from));
    return bytes;
  };
  TRY(checksummer.open(blob->id, offset, offset + data.size(), read_back));
  has_begun = true;
  if (unreserved >= kSmallestBulk) blob->file.disk().prepare_write(*file, offset, data.size());
  auto written = file->write_at(data, offset);
  if (!written && is_out_of_space(written.error())) blob->file.disk().note_full_disk();
  return written;
}

}  // namespace cistern::fs
