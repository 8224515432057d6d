#include "fs/prefetch/cache_maintenance.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include "fs/cache/index/chunk_writer.hpp"
#include "fs/cache/upkeep/chunk_manifest.hpp"
#include "fs/cache/upkeep/manifest_file.hpp"
#include "fs/cache/upkeep/tier_migrator.hpp"
#include "fs/vfs/read/source_keys.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kMinSavingInterval = 2s;
// The job is over, and its nodes are paid for.
constexpr Duration kPersistTime = 2s;

Result<uint64_t> checksum_in(Blob& blob, uint64_t from, uint64_t to, BufferPool& buffers) {
  uint64_t sum = 0;
  for (; from < to; from += kChecksumPart) {
    const uint64_t end = std::min(from + kChecksumPart, to);
    auto of_part = blob.checksum_of(from, end);
    if (!of_part) {
      LET(const Bytes bytes, blob.read_checked(from, end, buffers));
      of_part = checksum(bytes.view);
    }
    sum = add_to_checksum(sum, *of_part);
  }
  return sum;
}

}  // namespace

CacheMaintenance::CacheMaintenance(Parts parts, std::string_view backing_path, Duration settling_time)
    : parts_(parts), store_(stable_hash({}, backing_path)), settling_time_(settling_time) {
  for (size_t tier = 0; tier < parts_.tiers.size(); ++tier) {
    std::vector<ManifestPage> pages = read_manifest(parts_.tiers[tier].local_disk);
    std::erase_if(pages, [this](const ManifestPage& page) { return page.store() != store_; });
    ChunkManifest(parts_.index).inherit(tier, pages);
  }
}

Task<> CacheMaintenance::run() {
  const bool has_levels = std::ranges::any_of(parts_.tiers, [](const Tier& tier) { return tier.level > 0; });
  if (!has_levels && std::ranges::none_of(parts_.tiers, &Tier::lasts)) co_return;
  uint64_t saved_changes = 0;
  for (Instant next_saving = Clock::now();;) {
    co_await parts_.cluster.loop().sleep(has_levels ? 250ms : 1s);
    for (bool more = has_levels; more && Clock::now() < next_saving + kMinSavingInterval;)
      more = co_await parts_.disk.run([this] { return TierMigrator(parts_.index).promote(parts_.buffers); });
    const Instant began = Clock::now();
    if (began < next_saving) continue;
    // So that a job that is killed leaves a cache too.
    if (const uint64_t changes = parts_.index.changes(); std::exchange(saved_changes, changes) != changes)
      co_await parts_.disk.run([this] { save(); });
    next_saving = began + std::max(kMinSavingInterval, 30 * (Clock::now() - began));
  }
}

Task<> CacheMaintenance::follow_free_space() {
  const auto depends_on_it = [](const Tier& tier) {
    return tier.headroom > 0 || tier.local_disk.has_shrunk();
  };
  for (;;) {
    co_await parts_.cluster.loop().sleep(1s);
    if (std::ranges::none_of(parts_.tiers, depends_on_it)) continue;
    co_await parts_.disk.run([this] {
      for (Tier& tier : parts_.tiers) {
        if (tier.local_disk.has_shrunk()) tier.local_disk.grow_back();
        if (tier.headroom > 0) tier.local_disk.leave_free(tier.headroom);
      }
    });
  }
}

void CacheMaintenance::save() const {
  const auto persisted = persisted_.lock();
  for (size_t tier = 0; tier < parts_.tiers.size(); ++tier) {
    if (!parts_.tiers[tier].lasts) continue;
    const LocalDisk& local_disk = parts_.tiers[tier].local_disk;
    const auto written = write_manifest(local_disk, [&](const TakePage& take) {
      const TakePage add = [&](ManifestPage page) {
        page.set_store(store_);
        take(std::move(page));
      };
      ChunkManifest(parts_.index).manifest(tier, add);
      for (const auto& [disk, page] : persisted->written) {
        if (disk == &local_disk) add(page);
      }
    });
    if (!written) spdlog::debug("the next job can't use this cache: {}", written.error().text());
  }
}

Task<> CacheMaintenance::persist_written() {
  const auto is_buffers = [&](const Tier& tier) { return &tier.local_disk == &parts_.buffer.disks().main(); };
  if (!std::ranges::find_if(parts_.tiers, is_buffers)->lasts) co_return;
  Loop& loop = parts_.cluster.loop();
  const Instant deadline = Clock::now() + settling_time_ + kPersistTime;
  const auto ended = std::make_shared<AsyncCondVar>(loop);
  // By itself, since the store may hang.
  loop.spawn([this, &loop, deadline, ended]() -> Task<> {
    const std::vector<FileId> files = parts_.buffer.drained_files();
    std::ignore = co_await for_each_concurrently(loop, files.size(), 16, [&](size_t index) -> Async<> {
      if (Clock::now() > deadline) co_return fail(ETIMEDOUT);
      std::ignore = co_await persist(files[index], deadline);
      co_return Result<>{};
    });
    ended->notify_all();
  });
  co_await ended->wait(deadline - Clock::now());
}

Async<> CacheMaintenance::persist(FileId id, Instant deadline) {
  Cluster& cluster = parts_.cluster;
  Describe describe;
  describe.set_id(raw(id));
  CO_LET(const Entry file, co_await cluster.call_sequencer<Entry>(describe));
  if (file.removed() || file.linked()) co_return fail(ENOENT);
  Locate locate;
  *locate.mutable_chain()->add_links() = file;
  locate.mutable_chain()->mutable_links(0)->clear_base();
  CO_LET(const Located located, co_await cluster.call_sequencer<Located>(locate));
  Entry found;
  const Locator::Work look = [&](const BackingFile& opened) -> Result<> {
    LET(found, opened.stat_uncached());
    return {};
  };
  // Else a rewrite by someone else may not show in its time.
  const Duration unsettled = settling_time_ - (file_time_now() - located.published().mtime()) * 1ns;
  if (located.in_flux() || unsettled > deadline - Clock::now()) co_return fail(EAGAIN);
  if (unsettled > 0s) co_await cluster.loop().sleep(unsettled);
  CO_TRY(co_await parts_.locator.visit(locate.chain(), O_RDONLY, look));
  CO_LET(const Entry since, co_await cluster.call_sequencer<Entry>(describe));
  if (since.seq() != file.seq() || !same_version(found.base(), located.published()) ||
      found.base().size() != file.content().size() || found.mtime() != file.mtime())
    co_return fail(ESTALE);

  Origin origin{kRootPathHash, found.base().size(), true};
  for (const std::string& name : located.path()) origin.path_hash = path_hash_below(origin.path_hash, name);
  co_return co_await parts_.disk.run([&]() -> Result<> {
    const Layout content(file.content());
    std::set<uint64_t> passed;
    for (const Extent& extent : content.extents())
      TRY(persist_extent(extent, base_key(found), origin, deadline, passed));
    for (uint64_t index = 0; index < chunk_count(origin.size) && Clock::now() < deadline; ++index) {
      if (!passed.contains(index)) std::ignore = copy_chunk(content, {{base_key(found), index}, origin});
    }
    return {};
  });
}

// One that is in a pack, or in several blobs. ENOENT unless all of it is here.
Result<> CacheMaintenance::copy_chunk(const Layout& content, const IncomingChunk& chunk) {
  const uint64_t from = chunk.key.index * kChunkSize;
  const uint64_t to = from + chunk.length();
  std::string bytes;
  for (const Extent& extent : content.extents(from, to)) {
    const Extent part = extent.clipped(from, to);
    const auto blob = parts_.buffer.find(part.blob);
    if (!blob || part.offset != from + bytes.size()) return fail(ENOENT);
    LET(const Bytes read,
        blob->read_checked(part.blob_offset, part.blob_offset + part.length, parts_.buffers));
    bytes += read.view;
  }
  if (bytes.size() != chunk.length()) return fail(ENOENT);
  TRY(ChunkWriter(parts_.index).write(chunk, Bytes::from(std::move(bytes))));
  return {};
}

// A blob has its bytes at the file's own offsets, as a file of chunks has, so a further name is all it needs.
Result<> CacheMaintenance::persist_extent(const Extent& extent, SourceKey key, const Origin& origin,
                                          Instant deadline, std::set<uint64_t>& passed) {
  const auto blob = parts_.buffer.find(extent.blob);
  if (!blob || extent.blob_offset != extent.offset) return {};
  ManifestPage page;
  for (uint64_t index = chunk_count(extent.offset); index < chunk_count(origin.size); ++index) {
    const uint64_t from = index * kChunkSize;
    const uint64_t to = from + chunk_length(origin.size, index);
    if (to > extent.end() || !blob->holds(from, to) || Clock::now() > deadline) break;
    passed.insert(index);
    LET(const uint64_t sum, checksum_in(*blob, from, to, parts_.buffers));
    ManifestPage::ChunkSlot& slot = *page.add_slots();
    slot.set_file(raw(blob->id));
    slot.set_offset(from);
    slot.set_space(in_whole_blocks(to - from));
    *slot.add_chunks() = manifest_entry({key, index}, origin, sum);
  }
  if (page.slots().empty()) return {};
  const auto persisted = persisted_.lock();
  // It fails for a blob's second extent, whose first has made the name.
  std::ignore = persisted->links.emplace_back(blob->file.disk(), ChunkFile::name_of(raw(blob->id), false))
                    .link_to(blob->file);
  persisted->written.emplace_back(&blob->file.disk(), std::move(page));
  return {};
}

}  // namespace cistern::fs
