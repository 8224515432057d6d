#include "fs/buffer/buffer.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>

#include "transport/rpc/secret.hpp"

namespace cistern::fs {

Buffer::Buffer(Cluster& cluster, BlobDisks disks, BufferPool& buffers, BlockingPool& disk,
               BlockingPool& syncing)
    : cluster_(cluster),
      disks_(std::move(disks)),
      buffers_(buffers),
      disk_(disk),
      syncing_(syncing),
      next_id_(random_number()) {
  for (LocalDisk* const one : disks_.all()) {
    one->set_evictor(EvictionClass::kOutdated, [this] { return evict_outdated(); });
    one->set_evictor(EvictionClass::kDrained, [this, one] { return evict(*one); });
  }
  cluster.rpc().serve(this, &Buffer::on_read);
  cluster.rpc().serve(this, &Buffer::on_block_report);
  cluster.rpc().serve(this, &Buffer::on_retire);
  cluster.rpc().serve(this, &Buffer::on_sync);
  for (const auto& blob : disks_.find_blobs()) {
    const auto contents = contents_.lock();
    contents->blobs[blob->id] = contents->strays[blob->id] = blob;
  }
}

std::shared_ptr<Blob> Buffer::make_blob(LocalDisk* disk) { return add_blob(BlobId{next_id_++}, true, disk); }

std::optional<Buffer::PackedRange> Buffer::reserve_in_pack(uint64_t bytes) {
  // One undrained file keeps all of it on the disk.
  const auto largest_on = [](const LocalDisk& disk) {
    return std::min(2 * kBulkSize, disk.capacity() / 256);
  };
  const uint64_t space = in_whole_blocks(bytes);
  auto pack = pack_.lock();
  if (pack->disk == nullptr || pack->size + space > largest_on(*pack->disk)) *pack = {&disks_.next()};
  LocalDisk& disk = *pack->disk;
  pack.unlock();
  if (space > largest_on(disk) || !disk.reserve(space, EvictionClass::kUndrained)) return std::nullopt;
  pack.relock();
  auto blob = pack->disk == &disk ? pack->blob.lock() : nullptr;
  if (!blob) *pack = {&disk, blob = make_blob(&disk)};
  blob->file.charge(space);
  return PackedRange{std::move(blob), std::exchange(pack->size, pack->size + space)};
}

Task<std::shared_ptr<Blob>> Buffer::blob_for_copy(BlobId id, uint64_t bytes) {
  LocalDisk* disk = nullptr;
  if (disks_.for_new().size() > 1 && !find(id))
    disk = co_await disk_.run([&] { return &disks_.next_with_room(bytes); });
  co_return add_blob(id, false, disk);
}

std::shared_ptr<Blob> Buffer::add_blob(BlobId id, bool written_here, LocalDisk* disk) {
  const auto contents = contents_.lock();
  if (contents->blobs.size() > contents->next_sweep) {
    std::erase_if(contents->blobs, [](const auto& item) { return item.second.expired(); });
    contents->next_sweep = 2 * contents->blobs.size();
  }
  auto blob = contents->blobs[id].lock();
  if (!blob)
    contents->blobs[id] = blob = disks_.make_blob(disk != nullptr ? *disk : disks_.next(), id, written_here);
  return blob;
}

bool Buffer::is_stray(BlobId id) const {
  const auto contents = contents_.lock();
  return contents->strays.contains(id);
}

Blobs Buffer::strays() const {
  const auto contents = contents_.lock();
  const auto blobs = std::views::values(contents->strays);
  return {blobs.begin(), blobs.end()};
}

std::shared_ptr<Blob> Buffer::find(BlobId id) const {
  const auto contents = contents_.lock();
  const auto found = contents->blobs.find(id);
  return found == contents->blobs.end() ? nullptr : found->second.lock();
}

std::shared_ptr<BlobPin> Buffer::pin(BlobId id) {
  const auto blob = find(id);
  if (!blob) return nullptr;
  const auto contents = contents_.lock();
  auto pin = blob->pin.lock();
  if (!pin) blob->pin = pin = std::make_shared<BlobPin>();
  return pin;
}

std::shared_ptr<Blob> Buffer::Contents::unkeep(Kept::iterator blob) {
  std::shared_ptr<Blob> unkept = std::move(*blob);
  kept.erase(blob);
  kept_at.erase(unkept->id);
  outdating.erase({unkept->outdated_at, unkept->id});
  return unkept;
}

void Buffer::drop(BlobId id) {
  const auto contents = contents_.lock();
  const auto dropped = contents->blobs.contains(id) ? contents->blobs.at(id).lock() : nullptr;
  if (!dropped) return;
  if (const auto pin = dropped->pin.lock()) pin->kept = dropped;
  // The other files of a pack may yet be read.
  if (++dropped->drops >= dropped->owners.size() && contents->kept_at.contains(id))
    contents->unkeep(contents->kept_at.at(id));
}

Result<Slice> Buffer::slice(const Extent& extent) const {
  const auto blob = find(extent.blob);
  if (!blob || !blob->holds(extent.blob_offset, extent.blob_offset + extent.length)) return fail(ENOENT);
  LET(auto descriptor, blob->open());
  blob->was_read = true;
  return Slice{
      .pin = blob, .file = std::move(descriptor), .file_offset = extent.blob_offset, .size = extent.length};
}

Async<Bytes> Buffer::read(const Extent& extent) {
  if (!find(extent.blob)) co_return fail(ENOENT);
  auto bytes = co_await disk_.run([&]() -> Result<Bytes> {
    const auto blob = find(extent.blob);
    if (!blob) return fail(ENOENT);
    blob->was_read = true;
    return blob->read_checked(extent.blob_offset, extent.blob_offset + extent.length, buffers_);
  });
  if (!failed_with(bytes, EBADMSG)) co_return bytes;
  cluster_.loop().spawn([this, id = extent.blob] { return report_damage(id); });
  co_return fail(ENOENT);
}

bool Buffer::Undrained::is_damaged() const {
  return std::ranges::any_of(blocks, [&](const BlockChecksum& block) {
    const auto blob =
        std::ranges::find(blobs, BlobId{block.blob()}, [](const auto& held) { return held->id; });
    return blob != blobs.end() && (*blob)->is_damaged(block.offset());
  });
}

uint64_t Buffer::Undrained::space() const {
  uint64_t sum = 0;
  for (const BlockChecksum& block : blocks) sum += space_for(block);
  return sum;
}

Task<> Buffer::report_damage(BlobId id) {
  spdlog::error("blob-{:016x} in the cache is damaged, and will not be used", raw(id));
  ReportDamage report;
  report.set_rank(raw(rank()));
  auto contents = contents_.lock();
  for (const auto& [commit_id, undrained] : contents->undrained) {
    if (undrained.is_damaged()) report.add_commit_ids(raw(commit_id));
  }
  contents.unlock();
  std::ignore = co_await cluster_.call_sequencer(report);
}

Result<> Buffer::sync(const Blobs& blobs) const {
  std::map<Blob*, uint64_t> versions;
  for (const auto& blob : blobs) {
    if (const uint64_t version = blob->version(); version != blob->synced_version)
      versions.emplace(blob.get(), version);
  }
  if (versions.empty()) return {};
  // All are written at once, so that the first sync's commit covers the others.
  for (const auto& [blob, version] : versions) {
    if (const auto descriptor = blob->open(); descriptor && versions.size() > 1)
      ::sync_file_range((*descriptor)->get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  std::set<LocalDisk*> disks;
  for (const auto& [blob, version] : versions) {
    const auto synced = blob->sync_bytes();
    if (!synced) end_pack();
    TRY(synced);
    disks.insert(&blob->file.disk());
  }
  TRY(disks_.sync_names(disks));
  for (const auto& [blob, version] : versions) blob->synced_version = version;
  return {};
}

CommitId Buffer::commit(const Blobs& blobs, const std::vector<BlockChecksum>& blocks, uint64_t bytes) {
  const CommitId commit_id{next_id_++};
  keep(commit_id, {blobs, blocks, bytes});
  return commit_id;
}

void Buffer::keep_copy(const ReplicaSpec& spec, const Blobs& blobs) {
  Undrained copy{.blobs = blobs, .own = spec.origin() == raw(rank()), .journaled = true};
  copy.blocks.assign(spec.blocks().begin(), spec.blocks().end());
  for (const BlockChecksum& block : copy.blocks) copy.bytes += block.length();
  keep(CommitId{spec.commit_id()}, std::move(copy));
  note_owner(CommitId{spec.commit_id()}, FileId{spec.file()});
}

void Buffer::keep(CommitId commit_id, Undrained undrained) {
  const auto contents = contents_.lock();
  if (contents->undrained.contains(commit_id)) return;
  for (const auto& blob : undrained.blobs) {
    if ((undrained.own || keeps_copies_) && !contents->kept_at.contains(blob->id))
      contents->kept_at[blob->id] = contents->kept.insert(contents->kept.end(), blob);
  }
  (undrained.own ? own_bytes_ : partner_bytes_) += undrained.bytes;
  if (!undrained.own) partner_space_ += undrained.space();
  contents->undrained[commit_id] = std::move(undrained);
}

void Buffer::note_journaled(CommitId commit_id) {
  const auto contents = contents_.lock();
  if (const auto found = contents->undrained.find(commit_id); found != contents->undrained.end())
    found->second.journaled = true;
}

uint64_t Buffer::retire(CommitId commit_id) {
  auto contents = contents_.lock();
  const auto retired = contents->undrained.extract(commit_id);
  contents.unlock();
  if (!retired) return 0;
  const Undrained& undrained = retired.mapped();
  (undrained.own ? own_bytes_ : partner_bytes_) -= undrained.bytes;
  if (!undrained.own) partner_space_ -= undrained.space();
  return undrained.bytes;
}

std::vector<CommitId> Buffer::journaled_commit_ids(uint64_t bytes) const {
  constexpr size_t kMaxCommitIds = 4096;
  std::multimap<uint64_t, CommitId, std::greater<>> by_size;
  auto contents = contents_.lock();
  for (const auto& [commit_id, undrained] : contents->undrained) {
    if (undrained.own && undrained.journaled && !undrained.blobs.empty())
      by_size.emplace(undrained.bytes, commit_id);
  }
  contents.unlock();
  std::vector<CommitId> commit_ids;
  for (const auto& [size, commit_id] : by_size) {
    if (bytes == 0 || commit_ids.size() == kMaxCommitIds) break;
    commit_ids.push_back(commit_id);
    bytes -= std::min(bytes, size);
  }
  return commit_ids;
}

Async<SyncCopies> Buffer::on_sync(const SyncCopies& request) {
  Blobs blobs;
  SyncCopies intact;
  auto contents = contents_.lock();
  for (const uint64_t commit_id : request.commit_ids()) {
    const auto held = contents->undrained.find(CommitId{commit_id});
    if (held == contents->undrained.end() || held->second.is_damaged()) continue;
    blobs.insert(blobs.end(), held->second.blobs.begin(), held->second.blobs.end());
    intact.add_commit_ids(commit_id);
  }
  contents.unlock();
  CO_TRY(co_await syncing_.run([&] { return sync(blobs); }));
  co_return intact;
}

uint64_t Buffer::undrained_bytes() const { return uncommitted_bytes_ + own_bytes_; }

uint64_t Buffer::unjournaled_bytes() const {
  const auto contents = contents_.lock();
  uint64_t bytes = uncommitted_bytes_;
  for (const auto& [commit_id, undrained] : contents->undrained)
    bytes += undrained.journaled ? 0 : undrained.bytes;
  return bytes;
}

void Buffer::note_owner(CommitId commit_id, FileId file) {
  const auto contents = contents_.lock();
  const auto commit = contents->undrained.find(commit_id);
  if (commit == contents->undrained.end()) return;
  for (const auto& blob : commit->second.blobs) {
    if (blob->owners.empty() || blob->owners.back() != file) blob->owners.push_back(file);
  }
}

std::vector<FileId> Buffer::drained_files() const {
  std::vector<FileId> files;
  std::set<FileId> seen;
  const auto contents = contents_.lock();
  for (const auto& blob : std::views::reverse(contents->kept)) {
    for (const FileId owner : blob->owners) {
      if (seen.insert(owner).second) files.push_back(owner);
    }
  }
  return files;
}

// What drains together is outdated once half as much again has drained; a log's few lines don't do that.
void Buffer::note_drained(const Retire& request) {
  const auto contents = contents_.lock();
  uint64_t bytes = 0;
  std::vector<Blob*> blobs;
  for (const uint64_t commit_id : request.commit_ids()) {
    const auto drained = contents->undrained.find(CommitId{commit_id});
    if (drained == contents->undrained.end() || (!drained->second.own && !keeps_copies_)) continue;
    bytes += drained->second.bytes;
    for (const auto& blob : drained->second.blobs) blobs.push_back(blob.get());
  }
  contents->drained_bytes += bytes;
  for (Blob* const blob : blobs) {
    contents->outdating.erase({blob->outdated_at, blob->id});
    blob->outdated_at = contents->drained_bytes + bytes / 2 + 1;
    if (contents->kept_at.contains(blob->id)) contents->outdating.emplace(blob->outdated_at, blob->id);
    blob->was_read = false;
  }
}

bool Buffer::evict_outdated() {
  const auto contents = contents_.lock();
  auto& outdating = contents->outdating;
  for (auto next = outdating.begin(); next != outdating.end() && next->first <= contents->drained_bytes;) {
    const auto blob = contents->kept_at.at(next->second);
    if ((*blob)->was_read) {
      next = outdating.erase(next);
    } else if (blob->use_count() > 1) {
      ++next;
    } else {
      contents->unkeep(blob);
      return true;
    }
  }
  return false;
}

bool Buffer::evict(const LocalDisk& disk) {
  const auto contents = contents_.lock();
  const auto unused = std::ranges::find_if(
      contents->kept, [&](const auto& blob) { return blob.use_count() == 1 && &blob->file.disk() == &disk; });
  if (unused == contents->kept.end()) return false;
  contents->unkeep(unused);
  return true;
}

Async<Bytes> Buffer::on_read(const ReadExtent& request) {
  const Extent extent = to_extent(request.extent());
  if (extent.length > kBulkSize) co_return fail(EPROTO);
  co_return co_await read(extent);
}

Async<BlockReport> Buffer::on_block_report(const RequestBlockReport& /*request*/) {
  ++block_reports_;
  BlockReport report;
  const auto contents = contents_.lock();
  for (const auto& [commit_id, undrained] : contents->undrained) {
    BlockReport::Item& item = *report.add_items();
    item.set_commit_id(raw(commit_id));
    item.set_damaged(undrained.is_damaged());
    item.set_journaled(undrained.journaled);
  }
  for (const auto& [id, blob] : contents->strays) report.add_stray_blobs(raw(id));
  co_return report;
}

Async<> Buffer::on_retire(const Retire& request) {
  // Deleting a large file takes a while.
  co_return co_await disk_.run([&]() -> Result<> {
    // First, or one that was never published could be evicted.
    for (const uint64_t blob : request.dropped_blobs()) drop(BlobId{blob});
    note_drained(request);
    for (const uint64_t commit_id : request.commit_ids()) retire(CommitId{commit_id});
    if (request.strays()) contents_.lock()->strays.clear();
    for (LocalDisk* const disk : disks_.all()) disk->deleter().run();
    return {};
  });
}

}  // namespace cistern::fs
