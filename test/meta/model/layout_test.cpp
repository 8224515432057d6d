#include "meta/model/layout.hpp"

#include <random>

#include "test/catch.hpp"

namespace cistern::meta {
namespace {

// Each byte is named by where it comes from.
using Origins = std::vector<uint64_t>;

Origins lay(const Layout& layout, Origins older) {
  if (layout.kept()) older.resize(std::min<uint64_t>(older.size(), *layout.kept()));
  older.resize(std::max<uint64_t>(older.size(), layout.size()));
  for (const Extent& extent : layout.extents()) {
    for (uint64_t byte = 0; byte < extent.length; ++byte)
      older.at(extent.offset + byte) = 1000 * raw(extent.blob) + extent.blob_offset + byte;
  }
  return older;
}

TEST_CASE("patches laid one by one, or merged first, give what writing to a plain file gives") {
  const unsigned seed = GENERATE(range(0U, 100U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const Origins base(40, 7);
  Origins plain = base;
  Origins patched = base;
  Layout merged;
  for (int patches = 0; patches < 6; ++patches) {
    Layout patch;
    for (int changes = 0; changes < 3; ++changes) {
      const uint64_t offset = random() % 60;
      if (random() % 5 == 0) {
        patch.truncate(offset);
        plain.resize(offset);
        continue;
      }
      const Extent extent{offset, 1 + random() % 20, Rank{}, BlobId{1 + random() % 2}, offset};
      patch.put(extent);
      plain.resize(std::max(plain.size(), extent.end()));
      for (uint64_t byte = offset; byte < extent.end(); ++byte) plain[byte] = 1000 * raw(extent.blob) + byte;
    }
    patched = lay(patch, patched);
    merged.apply(Layout(patch.to_stored()));
  }
  CHECK((patched == plain));
  CHECK((lay(merged, base) == plain));
}

TEST_CASE("appends to one blob stay one extent") {
  Layout log;
  for (uint64_t offset = 0; offset < 4200; offset += 42) log.put({offset, 42, Rank{}, BlobId{1}, offset});
  CHECK(log.extents().size() == 1);
  CHECK(log.size() == 4200);
}

}  // namespace
}  // namespace cistern::meta
