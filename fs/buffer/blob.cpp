#include "fs/buffer/blob.hpp"

#include <charconv>

#include "transport/bytes/checksum.hpp"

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
  const auto contents = contents_.lock();
  contents->seals[seal.offset()] = {end_of(seal), seal.checksum()};
  ++version_;
}

Result<> Blob::sync_bytes() {
  LET(const auto descriptor, file.open());
  const auto synced = synced_.lock();
  if (*synced && ::fdatasync(descriptor->get()) != 0) *synced = fail_errno("sync the buffer");
  return *synced;
}

bool Blob::has_seal(const Seal& seal) const {
  const auto contents = contents_.lock();
  return contents->seals.contains(seal.offset());
}

bool Blob::is_damaged(uint64_t offset) const {
  const auto contents = contents_.lock();
  return contents->seals.contains(offset) && contents->seals.at(offset).damaged;
}

std::optional<uint64_t> Blob::checksum_of(uint64_t from, uint64_t to) const {
  const auto contents = contents_.lock();
  const auto seal = contents->seals.find(from);
  return seal != contents->seals.end() && seal->second.end == to ? std::optional(seal->second.checksum)
                                                                 : std::nullopt;
}

Blob::Seals::const_iterator Blob::first_after(const Seals& seals, uint64_t offset) {
  const auto next = seals.upper_bound(offset);
  return next != seals.begin() && std::prev(next)->second.end > offset ? std::prev(next) : next;
}

bool Blob::holds(uint64_t from, uint64_t to) const {
  const auto contents = contents_.lock();
  if (written_here_ && !contents->has_damage) return true;
  for (auto seal = first_after(contents->seals, from); seal != contents->seals.end() && seal->first < to;
       from = (seal++)->second.end) {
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
  auto contents = contents_.lock();
  uint64_t reached = from;
  for (auto seal = first_after(contents->seals, from); reached < to; reached = (seal++)->second.end) {
    if (seal == contents->seals.end() || seal->first > reached || seal->second.damaged) return fail(ENOENT);
    wanted.emplace_back(*seal);
  }
  contents.unlock();
  if (wanted.empty()) return Bytes{};

  const uint64_t start = wanted.front().first;
  const auto bytes = read_unchecked(start, reached, pool);
  if (!bytes && bytes.error().code != EIO) return bytes;
  std::erase_if(wanted, [&](const auto& seal) {
    return bytes && checksum(bytes->view.substr(seal.first - start, seal.second.end - seal.first)) ==
                        seal.second.checksum;
  });
  if (wanted.empty()) return Bytes{bytes->owner, bytes->view.substr(from - start, to - from)};
  contents.relock();
  contents->has_damage = true;
  for (const auto& [offset, seal] : wanted) contents->seals.at(offset).damaged = true;
  return fail(EBADMSG);
}

}  // namespace cistern
