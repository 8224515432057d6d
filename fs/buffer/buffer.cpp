#include "fs/buffer/buffer.hpp"

#include "transport/secret.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <ranges>

namespace cistern {

Buffer::Buffer(Cluster& cluster, Store& store, BufferPool& buffers, BlockingPool& disk)
    : cluster_(cluster), store_(store), buffers_(buffers), disk_(disk) {
  store.set_evictor(Use::kOutdated, [this] { return evict_outdated(); });
  store.set_evictor(Use::kDrained, [this] { return evict(); });
  cluster.rpc().serve(this, &Buffer::on_read);
  cluster.rpc().serve(this, &Buffer::on_muster);
  cluster.rpc().serve(this, &Buffer::on_retire);
  cluster.rpc().serve(this, &Buffer::on_sync);
  for (const auto& [name, bytes] : store.find_files()) {
    if (const auto id = Blob::id_of_file(name)) (strays_[*id] = blob_for_copy(*id))->file.take_over(bytes);
  }
}

std::shared_ptr<Blob> Buffer::make_blob() { return add_blob(BlobId{random_number()}, true); }

std::shared_ptr<Blob> Buffer::blob_for_copy(BlobId id) { return add_blob(id, false); }

std::shared_ptr<Blob> Buffer::add_blob(BlobId id, bool written_here) {
  const std::scoped_lock lock(mutex_);
  if (blobs_.size() > next_sweep_) {
    std::erase_if(blobs_, [](const auto& item) { return item.second.expired(); });
    next_sweep_ = 2 * blobs_.size();
  }
  auto blob = blobs_[id].lock();
  if (!blob) blobs_[id] = blob = std::make_shared<Blob>(store_, id, written_here);
  return blob;
}

bool Buffer::is_stray(BlobId id) const {
  const std::scoped_lock lock(mutex_);
  return strays_.contains(id);
}

std::shared_ptr<Blob> Buffer::find(BlobId id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = blobs_.find(id);
  return found == blobs_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<BlobPin> Buffer::pin(BlobId id) {
  const auto blob = find(id);
  if (!blob) return nullptr;
  const std::scoped_lock lock(mutex_);
  auto pin = blob->pin.lock();
  if (!pin) blob->pin = pin = std::make_shared<BlobPin>();
  return pin;
}

std::shared_ptr<Blob> Buffer::unkeep(Kept::iterator blob) {
  std::shared_ptr<Blob> unkept = std::move(*blob);
  kept_.erase(blob);
  kept_at_.erase(unkept->id);
  outdating_.erase({unkept->outdated_at, unkept->id});
  return unkept;
}

void Buffer::drop(BlobId id) {
  std::shared_ptr<Blob> dropped;  // deleted after the lock is released
  std::shared_ptr<BlobPin> pin;
  const std::scoped_lock lock(mutex_);
  if (!kept_at_.contains(id)) return;
  dropped = unkeep(kept_at_.at(id));
  pin = dropped->pin.lock();
  if (pin) pin->kept = dropped;
}

Result<Slice> Buffer::slice(const Piece& piece) const {
  const auto blob = find(piece.blob);
  if (!blob || !blob->holds(piece.blob_offset, piece.blob_offset + piece.length)) return fail(ENOENT);
  LET(auto descriptor, blob->file.open());
  blob->was_read = true;
  return Slice{
      .pin = blob, .file = std::move(descriptor), .file_offset = piece.blob_offset, .size = piece.length};
}

Async<Bytes> Buffer::read(const Piece& piece) {
  if (!find(piece.blob)) co_return fail(ENOENT);
  auto bytes = co_await disk_.run([&]() -> Result<Bytes> {
    const auto blob = find(piece.blob);
    if (!blob) return fail(ENOENT);
    blob->was_read = true;
    return blob->read_checked(piece.blob_offset, piece.blob_offset + piece.length, buffers_);
  });
  if (!failed_with(bytes, EBADMSG)) co_return bytes;
  cluster_.loop().spawn([this, id = piece.blob] { return report_damage(id); });
  co_return fail(ENOENT);
}

bool Buffer::Undrained::is_damaged() const {
  return std::ranges::any_of(seals, [&](const Seal& seal) {
    const auto blob =
        std::ranges::find(blobs, BlobId{seal.blob()}, [](const auto& held) { return held->id; });
    return blob != blobs.end() && (*blob)->is_damaged(seal.offset());
  });
}

Task<> Buffer::report_damage(BlobId id) {
  spdlog::error("blob-{:016x} in the cache is damaged, and will not be used", raw(id));
  ReportDamage report;
  report.set_rank(raw(rank()));
  std::unique_lock lock(mutex_);
  for (const auto& [freeze, undrained] : undrained_) {
    if (undrained.is_damaged()) report.add_freezes(raw(freeze));
  }
  lock.unlock();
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
    if (const auto descriptor = blob->file.open(); descriptor && versions.size() > 1)
      ::sync_file_range((*descriptor)->get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  for (const auto& [blob, version] : versions) TRY(blob->sync_bytes());
  TRY(store_.sync_names());
  for (const auto& [blob, version] : versions) blob->synced_version = version;
  return {};
}

Freeze Buffer::freeze(const Blobs& blobs, const std::vector<Seal>& seals, uint64_t bytes) {
  const Freeze freeze{random_number()};
  keep(freeze, {blobs, seals, bytes});
  return freeze;
}

void Buffer::keep_copy(const Consignment& consignment, const Blobs& blobs) {
  Undrained copy{.blobs = blobs, .own = consignment.origin() == raw(rank()), .journaled = true};
  copy.seals.assign(consignment.seals().begin(), consignment.seals().end());
  for (const Seal& seal : copy.seals) copy.bytes += seal.length();
  keep(Freeze{consignment.freeze()}, std::move(copy));
}

void Buffer::keep(Freeze freeze, Undrained undrained) {
  const std::scoped_lock lock(mutex_);
  if (undrained_.contains(freeze)) return;
  for (const auto& blob : undrained.blobs) {
    if (undrained.own && !kept_at_.contains(blob->id)) kept_at_[blob->id] = kept_.insert(kept_.end(), blob);
  }
  if (!undrained.own) partner_bytes_ += undrained.bytes;
  undrained_[freeze] = std::move(undrained);
}

void Buffer::note_journaled(Freeze freeze) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = undrained_.find(freeze); found != undrained_.end()) found->second.journaled = true;
}

uint64_t Buffer::retire(Freeze freeze) {
  std::unique_lock lock(mutex_);
  const auto retired = undrained_.extract(freeze);
  lock.unlock();
  if (retired && !retired.mapped().own) partner_bytes_ -= retired.mapped().bytes;
  return retired ? retired.mapped().bytes : 0;
}

std::vector<Freeze> Buffer::journaled_freezes(uint64_t bytes) const {
  constexpr size_t kMostFreezes = 4096;
  std::multimap<uint64_t, Freeze, std::greater<>> by_size;
  std::unique_lock lock(mutex_);
  for (const auto& [freeze, undrained] : undrained_) {
    if (undrained.own && undrained.journaled && !undrained.blobs.empty())
      by_size.emplace(undrained.bytes, freeze);
  }
  lock.unlock();
  std::vector<Freeze> freezes;
  for (const auto& [size, freeze] : by_size) {
    if (bytes == 0 || freezes.size() == kMostFreezes) break;
    freezes.push_back(freeze);
    bytes -= std::min(bytes, size);
  }
  return freezes;
}

Async<SyncCopies> Buffer::on_sync(const SyncCopies& request) {
  Blobs blobs;
  SyncCopies intact;
  std::unique_lock lock(mutex_);
  for (const uint64_t freeze : request.freezes()) {
    const auto held = undrained_.find(Freeze{freeze});
    if (held == undrained_.end() || held->second.is_damaged()) continue;
    blobs.insert(blobs.end(), held->second.blobs.begin(), held->second.blobs.end());
    intact.add_freezes(freeze);
  }
  lock.unlock();
  CO_TRY(co_await disk_.run([&] { return sync(blobs); }));
  co_return intact;
}

uint64_t Buffer::undrained_bytes() const {
  const std::scoped_lock lock(mutex_);
  uint64_t bytes = unfrozen_bytes_;
  for (const auto& [freeze, undrained] : undrained_) bytes += undrained.own ? undrained.bytes : 0;
  return bytes;
}

uint64_t Buffer::unjournaled_bytes() const {
  const std::scoped_lock lock(mutex_);
  uint64_t bytes = unfrozen_bytes_;
  for (const auto& [freeze, undrained] : undrained_) bytes += undrained.journaled ? 0 : undrained.bytes;
  return bytes;
}

void Buffer::note_owner(Freeze freeze, FileId file) {
  const std::scoped_lock lock(mutex_);
  for (const auto& blob : undrained_.at(freeze).blobs) blob->owner = file;
}

std::vector<FileId> Buffer::drained_files() const {
  std::vector<FileId> files;
  std::set<FileId> seen{FileId{}};
  const std::scoped_lock lock(mutex_);
  for (const auto& blob : std::views::reverse(kept_)) {
    if (seen.insert(blob->owner).second) files.push_back(blob->owner);
  }
  return files;
}

// What drains together is outdated once half as much again has drained; a log's few lines don't do that.
void Buffer::note_drained(const Retire& request) {
  const std::scoped_lock lock(mutex_);
  uint64_t bytes = 0;
  std::vector<Blob*> blobs;
  for (const uint64_t freeze : request.freezes()) {
    const auto drained = undrained_.find(Freeze{freeze});
    if (drained == undrained_.end() || !drained->second.own) continue;
    bytes += drained->second.bytes;
    for (const auto& blob : drained->second.blobs) blobs.push_back(blob.get());
  }
  drained_bytes_ += bytes;
  for (Blob* const blob : blobs) {
    outdating_.erase({blob->outdated_at, blob->id});
    blob->outdated_at = drained_bytes_ + bytes / 2 + 1;
    if (kept_at_.contains(blob->id)) outdating_.emplace(blob->outdated_at, blob->id);
    blob->was_read = false;
  }
}

bool Buffer::evict_outdated() {
  std::shared_ptr<Blob> victim;  // deleted after the lock is released
  const std::scoped_lock lock(mutex_);
  while (!victim && !outdating_.empty() && outdating_.begin()->first <= drained_bytes_) {
    const auto blob = kept_at_.at(outdating_.extract(outdating_.begin()).value().second);
    if (blob->use_count() == 1 && !(*blob)->was_read) victim = unkeep(blob);
  }
  return victim != nullptr;
}

bool Buffer::evict() {
  std::shared_ptr<Blob> victim;  // deleted after the lock is released
  const std::scoped_lock lock(mutex_);
  const auto unused = std::ranges::find_if(kept_, [](const auto& blob) { return blob.use_count() == 1; });
  if (unused != kept_.end()) victim = unkeep(unused);
  return victim != nullptr;
}

Async<Bytes> Buffer::on_read(const ReadExtent& request) {
  const Piece piece = to_piece(request.extent());
  if (piece.length > kBulkSize) co_return fail(EPROTO);
  co_return co_await read(piece);
}

Async<Roll> Buffer::on_muster(const Muster& /*request*/) {
  ++musters_;
  Roll roll;
  const std::scoped_lock lock(mutex_);
  for (const auto& [freeze, undrained] : undrained_) {
    Roll::Item& item = *roll.add_items();
    item.set_freeze(raw(freeze));
    item.set_damaged(undrained.is_damaged());
    item.set_journaled(undrained.journaled);
  }
  for (const auto& [id, blob] : strays_) roll.add_stray_blobs(raw(id));
  co_return roll;
}

Async<> Buffer::on_retire(const Retire& request) {
  // Deleting a large file takes a while.
  co_return co_await disk_.run([&]() -> Result<> {
    // First, or one that was never published could be evicted.
    for (const uint64_t blob : request.dropped_blobs()) drop(BlobId{blob});
    note_drained(request);
    for (const uint64_t freeze : request.freezes()) retire(Freeze{freeze});
    decltype(strays_) unneeded;  // deleted after the lock is released
    const std::scoped_lock lock(mutex_);
    if (request.strays()) unneeded.swap(strays_);
    return {};
  });
}

}  // namespace cistern
