#include "fs/vfs/resume/unfinished_write.hpp"

namespace cistern::fs {
namespace {

// No two versions share a range of a blob, wherever in the file an append has landed.
bool shows_bytes_of(const Layout& content, const Layout& patch) {
  const std::vector<Extent> written = patch.extents();
  const auto first = std::ranges::find_if_not(written, &Extent::is_hole);
  return first != written.end() && std::ranges::any_of(content.extents(), [&](const Extent& extent) {
           return extent.blob == first->blob && extent.blob_offset < first->blob_offset + first->length &&
                  first->blob_offset < extent.blob_offset + extent.length;
         });
}

}  // namespace

void UnfinishedWrite::add(const WriteNote& known, Ledger::Note note, const Buffer& buffer) {
  notes_.push_back(std::move(note));
  has_failed_ = has_failed_ || known.has_failed();
  if (!known.has_patch()) return;
  // A later daemon has taken all of those over.
  std::erase_if(versions_,
                [&](const auto& version) { return version.first >> 32U < known.version() >> 32U; });
  Patch& patch = versions_[known.version()];
  if (known.is_whole()) patch.layout = {};
  patch.layout.apply(Layout(known.patch()));
  patch.append = known.append();
  patch.mtime = known.mtime();
  for (const StoredExtent& extent : known.patch().extents())
    blobs_.insert(buffer.find(BlobId{extent.blob()}));
}

std::optional<UnfinishedWrite::Patch> UnfinishedWrite::missing_from(const Layout& content) const {
  std::optional<Patch> missing;
  for (const auto& [version, patch] : versions_) {
    if (shows_bytes_of(content, patch.layout)) continue;
    if (!missing) missing.emplace();
    missing->layout.apply(patch.layout);
    missing->append = missing->append && patch.append;
    missing->mtime = patch.mtime;
  }
  return missing;
}

}  // namespace cistern::fs
