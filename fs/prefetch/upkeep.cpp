#include "fs/prefetch/upkeep.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include "fs/cache/upkeep/catalogue.hpp"
#include "fs/cache/upkeep/chunk_manifest.hpp"
#include "fs/cache/upkeep/tier_migrator.hpp"
#include "fs/vfs/read/source_keys.hpp"

namespace cistern {
namespace {

constexpr Duration kLeastSavingInterval = 2s;
// The job is over, and its nodes are paid for.
constexpr Duration kBequestTime = 2s;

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

Upkeep::Upkeep(Parts parts, std::string_view backing_path, Duration settling_time)
    : parts_(parts), store_(stable_hash({}, backing_path)), settling_time_(settling_time) {
  for (size_t tier = 0; tier < parts_.tiers.size(); ++tier) {
    std::vector<CataloguePage> pages = read_catalogue(parts_.tiers[tier].store);
    std::erase_if(pages, [this](const CataloguePage& page) { return page.store() != store_; });
    ChunkManifest(parts_.index).inherit(tier, pages);
  }
}

Task<> Upkeep::run() {
  const bool has_levels = std::ranges::any_of(parts_.tiers, [](const Tier& tier) { return tier.level > 0; });
  if (!has_levels && std::ranges::none_of(parts_.tiers, &Tier::lasts)) co_return;
  uint64_t saved_changes = 0;
  for (Instant next_saving = Clock::now();;) {
    co_await parts_.cluster.loop().sleep(has_levels ? 250ms : 1s);
    for (bool more = has_levels; more && Clock::now() < next_saving + kLeastSavingInterval;)
      more = co_await parts_.disk.run([this] { return TierMigrator(parts_.index).promote(parts_.buffers); });
    const Instant began = Clock::now();
    if (began < next_saving) continue;
    // So that a job that is killed leaves a cache too.
    if (const uint64_t changes = parts_.index.changes(); std::exchange(saved_changes, changes) != changes)
      co_await parts_.disk.run([this] { save(); });
    next_saving = began + std::max(kLeastSavingInterval, 30 * (Clock::now() - began));
  }
}

Task<> Upkeep::follow_free_space() {
  const auto depends_on_it = [](const Tier& tier) { return tier.headroom > 0 || tier.store.has_shrunk(); };
  for (;;) {
    co_await parts_.cluster.loop().sleep(1s);
    if (std::ranges::none_of(parts_.tiers, depends_on_it)) continue;
    co_await parts_.disk.run([this] {
      for (Tier& tier : parts_.tiers) {
        if (tier.store.has_shrunk()) tier.store.grow_back();
        if (tier.headroom > 0) tier.store.leave_free(tier.headroom);
      }
    });
  }
}

void Upkeep::save() const {
  const auto bequests = bequests_.lock();
  for (size_t tier = 0; tier < parts_.tiers.size(); ++tier) {
    if (!parts_.tiers[tier].lasts) continue;
    const Store& store = parts_.tiers[tier].store;
    const auto written = write_catalogue(store, [&](const TakePage& take) {
      const TakePage add = [&](CataloguePage page) {
        page.set_store(store_);
        take(std::move(page));
      };
      ChunkManifest(parts_.index).catalogue(tier, add);
      if (&store == &parts_.buffer.store()) std::ranges::for_each(bequests->written, add);
    });
    if (!written) spdlog::debug("the next job can't use this cache: {}", written.error().text());
  }
}

Task<> Upkeep::bequeath_written() {
  const auto is_buffers = [&](const Tier& tier) { return &tier.store == &parts_.buffer.store(); };
  if (!std::ranges::find_if(parts_.tiers, is_buffers)->lasts) co_return;
  Loop& loop = parts_.cluster.loop();
  const Instant deadline = Clock::now() + kBequestTime;
  const auto ended = std::make_shared<Signal>(loop);
  // By itself, since the store may hang.
  loop.spawn([this, &loop, deadline, ended]() -> Task<> {
    const std::vector<FileId> files = parts_.buffer.drained_files();
    std::ignore = co_await for_each_concurrently(loop, files.size(), 16, [&](size_t index) -> Async<> {
      if (Clock::now() > deadline) co_return fail(ETIMEDOUT);
      std::ignore = co_await bequeath(files[index], deadline);
      co_return Result<>{};
    });
    ended->notify_all();
  });
  co_await ended->wait(kBequestTime);
}

Async<> Upkeep::bequeath(FileId id, Instant deadline) {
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
  const Duration unsettled = settling_time_ - (file_time_now() - located.landed().mtime()) * 1ns;
  if (located.in_flux() || unsettled > 100ms) co_return fail(EAGAIN);
  if (unsettled > 0s) co_await cluster.loop().sleep(unsettled);
  CO_TRY(co_await parts_.locator.visit(locate.chain(), O_RDONLY, look));
  CO_LET(const Entry since, co_await cluster.call_sequencer<Entry>(describe));
  if (since.seq() != file.seq() || !same_version(found.base(), located.landed()) ||
      found.base().size() != file.content().size() || found.mtime() != file.mtime())
    co_return fail(ESTALE);

  Origin origin{found.base().size(), kRootLabel, true};
  for (const std::string& name : located.path()) origin.label = label_below(origin.label, name);
  co_return co_await parts_.disk.run([&]() -> Result<> {
    for (const Piece& piece : Layout(file.content()).pieces())
      TRY(bequeath_piece(piece, base_key(found), origin, deadline));
    return {};
  });
}

// A blob has its bytes at the file's own offsets, as a file of chunks has, so a further name is all it needs.
Result<> Upkeep::bequeath_piece(const Piece& piece, SourceKey key, const Origin& origin, Instant deadline) {
  const auto blob = piece.holder == parts_.buffer.rank() ? parts_.buffer.find(piece.blob) : nullptr;
  if (!blob || piece.blob_offset != piece.offset) return {};
  CataloguePage page;
  for (uint64_t index = chunk_count(piece.offset); index < chunk_count(origin.size); ++index) {
    const uint64_t from = index * kChunkSize;
    const uint64_t to = from + chunk_length(origin.size, index);
    if (to > piece.end() || Clock::now() > deadline) break;
    LET(const uint64_t sum, checksum_in(*blob, from, to, parts_.buffers));
    CataloguePage::Cell& cell = *page.add_cells();
    cell.set_file(raw(blob->id));
    cell.set_offset(from);
    cell.set_space(in_whole_blocks(to - from));
    *cell.add_chunks() = catalogue_entry({key, index}, origin, sum);
  }
  if (page.cells().empty()) return {};
  const auto bequests = bequests_.lock();
  // It fails for a blob's second piece, whose first has made the name.
  std::ignore = bequests->links.emplace_back(parts_.buffer.store(), ChunkFile::name_of(raw(blob->id), false))
                    .link_to(blob->file);
  bequests->written.push_back(std::move(page));
  return {};
}

}  // namespace cistern
