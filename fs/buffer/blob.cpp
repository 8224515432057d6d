#include "fs/buffer/blob.hpp"

#include <charconv>

#include "transport/bytes/checksum.hpp"

namespace cistern::fs {
namespace {

constexpr std::string_view kBlobPrefix = "blob-";

}  // namespace

Blob::Blob(LocalDisk& disk, std::string path, LocalDisk* linked_from, BlobId blob_id, bool written_here)
    : id(blob_id), file(disk, std::move(path)), written_here_(written_here) {
  if (linked_from != nullptr) link_.emplace(*linked_from, name_of(id));
}

std::string Blob::name_of(BlobId id) { return fmt::format("{}{:016x}", kBlobPrefix, raw(id)); }

void Blob::take_over(uint64_t bytes) {
  file.take_over(bytes);
  if (link_) link_->take_over(0);
}

Result<std::shared_ptr<const UniqueFd>> Blob::open() {
  if (auto shared = file.if_open()) return shared;
  // First, so that no file is ever without it.
  if (link_) TRY(link_->point_to(file.name()));
  auto opened = file.open();
  if (link_ && !opened && opened.error().code != EMFILE && !is_out_of_space(opened.error()))
    file.disk().refuses_blobs = true;
  return opened;
}

std::optional<BlobId> Blob::id_of_file(std::string_view name) {
  uint64_t number = 0;
  if (!name.starts_with(kBlobPrefix) ||
      std::from_chars(name.begin() + kBlobPrefix.size(), name.end(), number, 16).ptr != name.end())
    return std::nullopt;
  return BlobId{number};
}

void Blob::add_block(const BlockChecksum& block) {
  const auto contents = contents_.lock();
  contents->blocks[block.offset()] = {end_of(block), block.checksum()};
  ++version_;
}

Result<> Blob::sync_bytes() {
  LET(const auto descriptor, open());
  const auto synced = synced_.lock();
  if (*synced && ::fdatasync(descriptor->get()) != 0) *synced = fail_errno("sync the buffer");
  return *synced;
}

bool Blob::has_block(const BlockChecksum& block) const {
  const auto contents = contents_.lock();
  return contents->blocks.contains(block.offset());
}

bool Blob::is_damaged(uint64_t offset) const {
  const auto contents = contents_.lock();
  return contents->blocks.contains(offset) && contents->blocks.at(offset).damaged;
}

std::optional<uint64_t> Blob::checksum_of(uint64_t from, uint64_t to) const {
  const auto contents = contents_.lock();
  const auto block = contents->blocks.find(from);
  return block != contents->blocks.end() && block->second.end == to ? std::optional(block->second.checksum)
                                                                    : std::nullopt;
}

Blob::Blocks::const_iterator Blob::first_after(const Blocks& blocks, uint64_t offset) {
  const auto next = blocks.upper_bound(offset);
  return next != blocks.begin() && std::prev(next)->second.end > offset ? std::prev(next) : next;
}

bool Blob::holds(uint64_t from, uint64_t to) const {
  const auto contents = contents_.lock();
  if (written_here_ && !contents->has_damage) return true;
  for (auto block = first_after(contents->blocks, from); block != contents->blocks.end() && block->first < to;
       from = (block++)->second.end) {
    if (block->second.damaged || (block->first > from && !written_here_)) return false;
  }
  return written_here_ || from >= to;
}

Result<Bytes> Blob::read_unchecked(uint64_t from, uint64_t to, BufferPool& pool) {
  LET(auto descriptor, open());
  return Slice{.file = std::move(descriptor), .file_offset = from, .size = to - from}.load(pool);
}

Result<Bytes> Blob::read_checked(uint64_t from, uint64_t to, BufferPool& pool) {
  std::vector<std::pair<uint64_t, ChecksummedBlock>> wanted;
  auto contents = contents_.lock();
  uint64_t reached = from;
  for (auto block = first_after(contents->blocks, from); reached < to; reached = (block++)->second.end) {
    if (block == contents->blocks.end() || block->first > reached || block->second.damaged)
      return fail(ENOENT);
    wanted.emplace_back(*block);
  }
  contents.unlock();
  if (wanted.empty()) return Bytes{};

  const uint64_t start = wanted.front().first;
  const auto bytes = read_unchecked(start, reached, pool);
  if (!bytes && bytes.error().code != EIO) return bytes;
  std::erase_if(wanted, [&](const auto& block) {
    return bytes && checksum(bytes->view.substr(block.first - start, block.second.end - block.first)) ==
                        block.second.checksum;
  });
  if (wanted.empty()) return Bytes{bytes->owner, bytes->view.substr(from - start, to - from)};
  contents.relock();
  contents->has_damage = true;
  for (const auto& [offset, block] : wanted) contents->blocks.at(offset).damaged = true;
  return fail(EBADMSG);
}

}  // namespace cistern::fs
