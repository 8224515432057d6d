#include "fs/cache/upkeep/manifest_file.hpp"

#include <fcntl.h>

namespace cistern::fs {
namespace {

constexpr const char* kDraftName = "catalogue.new";
constexpr uint64_t kLongestPage = uint64_t{64} << 20U;

struct PageHeader {
  uint64_t length = 0;
  uint64_t checksum = 0;

  std::span<char> bytes() { return {reinterpret_cast<char*>(this), sizeof *this}; }
};

}  // namespace

ManifestPage::Chunk manifest_entry(ChunkKey key, const Origin& origin, uint64_t checksum) {
  ManifestPage::Chunk chunk;
  chunk.set_source(raw(key.source));
  chunk.set_index(key.index);
  chunk.set_source_size(origin.size);
  chunk.set_path_hash(raw(origin.path_hash));
  chunk.set_checksum(checksum);
  return chunk;
}

std::vector<ManifestPage> read_manifest(const LocalDisk& local_disk) {
  const UniqueFd file(::openat(local_disk.directory().get(), kManifestName, O_RDONLY | O_CLOEXEC));
  std::vector<ManifestPage> pages;
  PageHeader header;
  for (uint64_t offset = 0; file.read_at(header.bytes(), offset).value_or(0) == sizeof header;
       offset += sizeof header + header.length) {
    std::string bytes(std::min(header.length, kLongestPage), '\0');
    ManifestPage page;
    if (file.read_at(bytes, offset + sizeof header).value_or(0) != header.length ||
        checksum(bytes) != header.checksum || !page.ParseFromString(bytes))
      break;
    pages.push_back(std::move(page));
  }
  return pages;
}

Result<> write_manifest(const LocalDisk& local_disk, const std::function<void(const TakePage&)>& list) {
  const int directory = local_disk.directory().get();
  const UniqueFd file(::openat(directory, kDraftName, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file) return fail_errno("write the cache's manifest");
  uint64_t offset = 0;
  Result<> written;
  list([&](const ManifestPage& page) {
    const std::string bytes = page.SerializeAsString();
    PageHeader header{bytes.size(), checksum(bytes)};
    if (written) written = file.write_at(header.bytes(), offset);
    if (written) written = file.write_at(bytes, offset + sizeof header);
    offset += sizeof header + bytes.size();
  });
  TRY(written);
  if (::renameat(directory, kDraftName, directory, kManifestName) != 0)
    return fail_errno("rename the cache's manifest");
  return {};
}

}  // namespace cistern::fs
