#include "fs/cache/upkeep/catalogue.hpp"

#include <fcntl.h>

namespace cistern {
namespace {

constexpr const char* kDraftName = "catalogue.new";
constexpr uint64_t kLongestPage = uint64_t{64} << 20U;

struct PageHeader {
  uint64_t length = 0;
  uint64_t checksum = 0;

  std::span<char> bytes() { return {reinterpret_cast<char*>(this), sizeof *this}; }
};

}  // namespace

CataloguePage::Chunk catalogue_entry(ChunkKey key, const Origin& origin, uint64_t checksum) {
  CataloguePage::Chunk chunk;
  chunk.set_source(raw(key.source));
  chunk.set_index(key.index);
  chunk.set_source_size(origin.size);
  chunk.set_label(raw(origin.label));
  chunk.set_checksum(checksum);
  return chunk;
}

std::vector<CataloguePage> read_catalogue(const Store& store) {
  const Descriptor file(::openat(store.directory().get(), kCatalogueName, O_RDONLY | O_CLOEXEC));
  std::vector<CataloguePage> pages;
  PageHeader header;
  for (uint64_t offset = 0; file.read_at(header.bytes(), offset).value_or(0) == sizeof header;
       offset += sizeof header + header.length) {
    std::string bytes(std::min(header.length, kLongestPage), '\0');
    CataloguePage page;
    if (file.read_at(bytes, offset + sizeof header).value_or(0) != header.length ||
        checksum(bytes) != header.checksum || !page.ParseFromString(bytes))
      break;
    pages.push_back(std::move(page));
  }
  return pages;
}

Result<> write_catalogue(const Store& store, const std::function<void(const TakePage&)>& list) {
  const int directory = store.directory().get();
  const Descriptor file(::openat(directory, kDraftName, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file) return fail_errno("write the cache's catalogue");
  uint64_t offset = 0;
  Result<> written;
  list([&](const CataloguePage& page) {
    const std::string bytes = page.SerializeAsString();
    PageHeader header{bytes.size(), checksum(bytes)};
    if (written) written = file.write_at(header.bytes(), offset);
    if (written) written = file.write_at(bytes, offset + sizeof header);
    offset += sizeof header + bytes.size();
  });
  TRY(written);
  if (::renameat(directory, kDraftName, directory, kCatalogueName) != 0)
    return fail_errno("rename the cache's catalogue");
  return {};
}

}  // namespace cistern
