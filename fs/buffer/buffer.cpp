#include "fs/buffer/buffer.hpp"

#include "transport/secret.hpp"

namespace cistern {

Buffer::Buffer(Cluster& cluster, Store& store, BufferPool& buffers, BlockingPool& disk)
    : cluster_(cluster), store_(store), buffers_(buffers), disk_(disk) {
  store.set_evictor(Use::kDrained, [this] { return evict(); });
  cluster.rpc().serve(this, &Buffer::on_read);
  cluster.rpc().serve(this, &Buffer::on_retire);
}

std::shared_ptr<Blob> Buffer::make_blob() {
  auto blob = std::make_shared<Blob>(store_, BlobId{random_number()});
  const std::scoped_lock lock(mutex_);
  if (blobs_.size() > next_sweep_) {
    std::erase_if(blobs_, [](const auto& item) { return item.second.expired(); });
    next_sweep_ = 2 * blobs_.size();
  }
  blobs_[blob->id] = blob;
  return blob;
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

void Buffer::drop(BlobId id) {
  Kept dropped;  // deleted after the lock is released
  std::shared_ptr<BlobPin> pin;
  const std::scoped_lock lock(mutex_);
  const auto kept = kept_at_.extract(id);
  if (!kept) return;
  dropped.splice(dropped.end(), kept_, kept.mapped());
  pin = dropped.front()->pin.lock();
  if (pin) pin->kept = dropped.front();
}

Result<Slice> Buffer::slice(const Piece& piece) const {
  const auto blob = find(piece.blob);
  if (!blob) return fail(ENOENT);
  LET(auto descriptor, blob->file.open());
  return Slice{
      .pin = blob, .file = std::move(descriptor), .file_offset = piece.blob_offset, .size = piece.length};
}

Async<Bytes> Buffer::read(const Piece& piece) {
  if (piece.holder == rank()) {
    co_return co_await disk_.run([&]() -> Result<Bytes> {
      LET(const Slice found, slice(piece));
      return found.load(buffers_);
    });
  }
  ReadExtent request;
  *request.mutable_extent() = to_extent(piece);
  auto bytes = co_await cluster_.call<Bytes>(piece.holder, request, cluster_.peer_timeout());
  if (bytes || !is_unreachable(bytes.error())) co_return bytes;
  // A node leaves only once it has drained, and may be gone just before this one hears of it.
  const auto has_left = [&] { return !cluster_.is_member(piece.holder); };
  if (co_await cluster_.epoch_changed().wait_until(has_left, 100ms)) co_return fail(ENOENT);
  co_return bytes;
}

Result<> Buffer::sync(const Blobs& blobs) const {
  for (const auto& blob : blobs) {
    LET(const auto descriptor, blob->file.open());
    if (::fdatasync(descriptor->get()) != 0) return fail_errno("sync the buffer");
  }
  return blobs.empty() ? Result<>{} : store_.sync_names();
}

Freeze Buffer::freeze(const Blobs& blobs, uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  for (const auto& blob : blobs) {
    if (!kept_at_.contains(blob->id)) kept_at_[blob->id] = kept_.insert(kept_.end(), blob);
  }
  const Freeze freeze{++freezes_};
  undrained_[freeze] = {blobs, bytes};
  return freeze;
}

void Buffer::retire(Freeze freeze) {
  std::unique_lock lock(mutex_);
  const auto retired = undrained_.extract(freeze);
  lock.unlock();
}

uint64_t Buffer::undrained_bytes() const {
  const std::scoped_lock lock(mutex_);
  uint64_t bytes = unfrozen_bytes_;
  for (const auto& [freeze, undrained] : undrained_) bytes += undrained.bytes;
  return bytes;
}

bool Buffer::evict() {
  std::shared_ptr<Blob> victim;  // deleted after the lock is released
  const std::scoped_lock lock(mutex_);
  const auto unused = std::ranges::find_if(kept_, [](const auto& blob) { return blob.use_count() == 1; });
  if (unused == kept_.end()) return false;
  victim = std::move(*unused);
  kept_at_.erase(victim->id);
  kept_.erase(unused);
  return true;
}

Async<Bytes> Buffer::on_read(const ReadExtent& request) {
  const Piece piece = to_piece(request.extent());
  if (piece.holder != rank() || piece.length > kBulkSize) co_return fail(EPROTO);
  co_return co_await read(piece);
}

Async<> Buffer::on_retire(const Retire& request) {
  // Deleting a large file takes a while.
  co_return co_await disk_.run([&]() -> Result<> {
    // First, or one that was never published could be evicted.
    for (const uint64_t blob : request.dropped_blobs()) drop(BlobId{blob});
    for (const uint64_t freeze : request.freezes()) retire(Freeze{freeze});
    return {};
  });
}

}  // namespace cistern
