#include "fs/cache/upkeep/chunk_manifest.hpp"

#include "meta/model/layout.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kPageChunks = 2048;

using ListedSlots = std::map<uint64_t, const ManifestPage::ChunkSlot*>;  // by offset

bool is_sound(const ManifestPage::ChunkSlot& slot) {
  const auto lies_inside = [&](const ManifestPage::Chunk& chunk) {
    return chunk.index() < chunk_count(chunk.source_size()) &&
           chunk.offset() + chunk_length(chunk.source_size(), chunk.index()) <= slot.space() &&
           (slot.in_segment() || slot.offset() == chunk.index() * kChunkSize);
  };
  return !slot.chunks().empty() && slot.space() <= kChunkSize &&
         std::ranges::all_of(slot.chunks(), lies_inside);
}

}  // namespace

void ChunkManifest::inherit(size_t tier, const std::vector<ManifestPage>& manifest) {
  std::map<std::string, ListedSlots> listed;
  for (const ManifestPage& page : manifest) {
    for (const ManifestPage::ChunkSlot& slot : page.slots()) {
      if (is_sound(slot)) listed[ChunkFile::name_of(slot.file(), slot.in_segment())][slot.offset()] = &slot;
    }
  }
  const auto table = table_.lock();
  TierAllocator& allocator = table->allocators.at(tier);
  for (const auto& [name, bytes] : allocator.tier.local_disk.find_files()) {
    if (!ChunkFile::is_name(name)) continue;
    if (!listed.contains(name)) {
      LocalFile(allocator.tier.local_disk, name).take_over(0);
      continue;
    }
    const ManifestPage::ChunkSlot& first = *listed.at(name).begin()->second;
    const auto file = std::make_shared<ChunkFile>(
        allocator, first.file(),
        first.in_segment() ? std::nullopt : std::optional(SourceKey{first.chunks(0).source()}));
    file->local.take_over(0);
    file->handed_out = first.handed_out();
    uint64_t end = 0;
    for (const auto& [offset, slot] : listed.at(name)) {
      if (offset < end || !inherit(table, file, *slot)) continue;
      if (offset > end) std::ignore = file->local.clear(end, offset - end);
      end = offset + slot->space();
    }
    if (file->slots > 0) std::ignore = file->local.clear(end, kLargestFile - end);
  }
}

bool ChunkManifest::inherit(const Locked<ChunkTable>& table, const std::shared_ptr<ChunkFile>& file,
                            const ManifestPage::ChunkSlot& listed) {
  if (!file->allocator.tier.local_disk.try_reserve(listed.space())) return false;
  const std::shared_ptr<ChunkSlot> slot =
      file->allocator.add({.file = file,
                           .offset = listed.offset(),
                           .space = listed.space(),
                           .use = listed.at_home() ? EvictionClass::kHome : EvictionClass::kCopy});
  for (const ManifestPage::Chunk& chunk : listed.chunks()) {
    const ChunkKey key{SourceKey{chunk.source()}, chunk.index()};
    if (table->find(key) != nullptr) continue;
    slot->keys.push_back(key);
    table->add(key, {.slot = slot.get(),
                     .offset = chunk.offset(),
                     .state = CachedChunk::State::kUnverified,
                     .checksum = chunk.checksum(),
                     .origin = {PathHash{chunk.path_hash()}, chunk.source_size(), true}});
  }
  if (slot->keys.empty()) file->allocator.remove(*slot);
  return !slot->keys.empty();
}

// It lets go of the lock between pages, so a slot that moves meanwhile may be left out.
void ChunkManifest::manifest(size_t tier, const TakePage& take) const {
  for (const EvictionClass use : {EvictionClass::kHome, EvictionClass::kCopy}) {
    for (size_t next = 0;;) {
      auto table = table_.lock();
      const auto& slots = table->allocators.at(tier).slots(use);
      if (next >= slots.size()) break;
      ManifestPage page;
      for (size_t chunks = 0; next < slots.size() && chunks < kPageChunks;
           chunks += slots[next++]->keys.size()) {
        if (ManifestPage::ChunkSlot listed = describe(table, *slots[next]); !listed.chunks().empty())
          *page.add_slots() = std::move(listed);
      }
      table.unlock();
      take(std::move(page));
    }
  }
}

ManifestPage::ChunkSlot ChunkManifest::describe(const Locked<ChunkTable>& table, const ChunkSlot& slot) {
  ManifestPage::ChunkSlot listed;
  listed.set_file(slot.file->id);
  listed.set_in_segment(!slot.file->source);
  listed.set_handed_out(slot.file->handed_out);
  listed.set_offset(slot.offset);
  listed.set_space(slot.space);
  listed.set_at_home(slot.use == EvictionClass::kHome);
  for (const ChunkKey key : slot.keys) {
    const CachedChunk& chunk = table->all().at(key);
    if (!chunk.origin.lasting || chunk.state == CachedChunk::State::kWriting) continue;
    *listed.add_chunks() = manifest_entry(key, chunk.origin, chunk.checksum);
    listed.mutable_chunks()->rbegin()->set_offset(chunk.offset);
  }
  return listed;
}

}  // namespace cistern::fs
