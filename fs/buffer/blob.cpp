#include "fs/buffer/blob.hpp"

#include <charconv>

#include "transport/checksum.hpp"

namespace cistern {
namespace {

constexpr std::string_view kBlobPrefix = "blob-";

}  // namespace

Blob::Blob(Store& store, BlobId blob_id, bool written_here)
    : id(blob_id),
      file(store, fmt::format("{}{:016x}", kBlobPrefix, raw(blob_id))),
      written_here_(written_here) {}

std::optional<BlobId> Blob::id_of_file(std::string_view name) {
  uint64_t number = 0;
  if (!name.starts_with(kBlobPrefix) ||
      std::from_chars(name.begin() + kBlobPrefix.size(), name.end(), number, 16).ptr != name.end())
    return std::nullopt;
  return BlobId{number};
}

void Blob::add_seal(const Seal& seal) {
  const std::scoped_lock lock(mutex_);
  seals_[seal.offset()] = {end_of(seal), seal.checksum()};
  ++version_;
}

Result<> Blob::sync_bytes() {
  LET(const auto descriptor, file.open());
  const std::scoped_lock lock(sync_mutex_);
  if (synced_ && ::fdatasync(descriptor->get()) != 0) synced_ = fail_errno("sync the buffer");
  return synced_;
}

bool Blob::has_seal(const Seal& seal) const {
  const std::scoped_lock lock(mutex_);
  return seals_.contains(seal.offset());
}

bool Blob::is_damaged(uint64_t offset) const {
  const std::scoped_lock lock(mutex_);
  return seals_.contains(offset) && seals_.at(offset).damaged;
}

std::optional<uint64_t> Blob::checksum_of(uint64_t from, uint64_t to) const {
  const std::scoped_lock lock(mutex_);
  const auto seal = seals_.find(from);
  return seal != seals_.end() && seal->second.end == to ? std::optional(seal->second.checksum) : std::nullopt;
}

Blob::Seals::const_iterator Blob::first_after(uint64_t offset) const {
  const auto next = seals_.upper_bound(offset);
  return next != seals_.begin() && std::prev(next)->second.end > offset ? std::prev(next) : next;
}

bool Blob::holds(uint64_t from, uint64_t to) const {
  const std::scoped_lock lock(mutex_);
  if (written_here_ && !has_damage_) return true;
  for (auto seal = first_after(from); seal != seals_.end() && seal->first < to; from = (seal++)->second.end) {
    if (seal->second.damaged || (seal->first > from && !written_here_)) return false;
  }
  return written_here_ || from >= to;
}

Result<Bytes> Blob::read_unchecked(uint64_t from, uint64_t to, BufferPool& pool) {
  LET(auto descriptor, file.open());
  return Slice{.file = std::move(descriptor), .file_offset = from, .size = to - from}.load(pool);
}

Result<Bytes> Blob::read_checked(uint64_t from, uint64_t to, BufferPool& pool) {
  std::vector<std::pair<uint64_t, Sealed>> wanted;
  std::unique_lock lock(mutex_);
  uint64_t reached = from;
  for (auto seal = first_after(from); reached < to; reached = (seal++)->second.end) {
    if (seal == seals_.end() || seal->first > reached || seal->second.damaged) return fail(ENOENT);
    wanted.emplace_back(*seal);
  }
  lock.unlock();
  if (wanted.empty()) return Bytes{};

  const uint64_t start = wanted.front().first;
  const auto bytes = read_unchecked(start, reached, pool);
  if (!bytes && bytes.error().code != EIO) return bytes;
  std::erase_if(wanted, [&](const auto& seal) {
    return bytes && checksum(bytes->view.substr(seal.first - start, seal.second.end - seal.first)) ==
                        seal.second.checksum;
  });
  if (wanted.empty()) return Bytes{bytes->owner, bytes->view.substr(from - start, to - from)};
  lock.lock();
  has_damage_ = true;
  for (const auto& [offset, seal] : wanted) seals_.at(offset).damaged = true;
  return fail(EBADMSG);
}

}  // namespace cistern
