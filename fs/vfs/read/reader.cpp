#include "fs/vfs/read/reader.hpp"

#include <sys/stat.h>

namespace cistern::fs {

namespace {

// The kernel may answer all reads of a smaller file alone.
constexpr uint64_t kMinForCountingReads = uint64_t{32} << 20U;

void note_delivery(InodeState& inode, const std::vector<ChunkRange>& parts) {
  inode.served = true;
  if (!parts.empty() && parts.front().kind == ChunkRange::Kind::kBase && !inode.outdated_base)
    inode.served_chunk = parts.front().chunk().index;
}

}  // namespace

Reader::Reader(Loop& loop, InodeTable& inodes, Revalidator& revalidator, Buffer& buffer,
               ReplicaReader& replica_reader, ChunkIndex& index, Fetcher& fetcher, Originals& originals,
               DiskReadAhead& disk_read_ahead, BlockingPool& disk, const Settings& settings, bool fills)
    : loop_(loop),
      inodes_(inodes),
      revalidator_(revalidator),
      buffer_(buffer),
      replica_reader_(replica_reader),
      index_(index),
      fetcher_(fetcher),
      originals_(originals),
      disk_read_ahead_(disk_read_ahead),
      disk_(disk),
      settings_(settings),
      watch_(fills),
      folder_became_busy_(loop) {}

std::optional<Slice> Reader::try_find(const ChunkRange& part) {
  if (part.kind == ChunkRange::Kind::kZeros) return Slice{.size = part.size};
  if (part.kind == ChunkRange::Kind::kExtent && part.source.holder == buffer_.rank()) {
    if (auto slice = buffer_.slice(part.source.clipped(part.offset, part.offset + part.size))) return *slice;
  }
  const auto chunk = index_.find(part.chunk());
  if (!chunk) return std::nullopt;

  return chunk->part(part.offset_in_chunk(), part.size);
}

// For a chunk that an earlier job left.
std::optional<Slice> Reader::try_verify(const Inode& inode, const ChunkRange& part) {
  if (part.kind != ChunkRange::Kind::kBase || !index_.is_unverified(part.chunk())) return std::nullopt;
  const Source source = source_of(inodes_.chain(inode), part);
  const auto bytes = fetcher_.verify(want_for(source, part, {}));
  if (!bytes) return std::nullopt;
  return Slice::of(*bytes).part(part.offset_in_chunk(), part.size);
}

// Not for what is only read ahead, which must stay in memory until its reader comes.
void Reader::note_served(const ChunkRange& part, const Slice& slice) {
  if (slice.memory != nullptr && part.ends_chunk()) index_.passed(part.chunk());
}

// The kernel's requests for two chunks may be mixed.
void Reader::note_read(Handle& handle, const ChunkRange& part) {
  if (part.kind == ChunkRange::Kind::kZeros || std::ranges::count(handle.last_chunks, part.chunk()) > 0)
    return;
  handle.last_chunks = {part.chunk(), handle.last_chunks.front()};
  if (part.kind == ChunkRange::Kind::kExtent && in_buffer(part.source)) return;
  // `note_open` has counted it.
  if (!handle.counts_reads && part.kind == ChunkRange::Kind::kBase && index_.contains(part.chunk())) return;
  index_.note_read(part.chunk(), part.chunk_size());
}

void Reader::note_open(Handle& handle, InodeState& inode) {
  const Entry& file = inode.entry;
  handle.counts_reads = handle.direct || (!inode.passthrough && file.base().size() >= kMinForCountingReads);
  if (handle.counts_reads || !file.has_base() || Clock::now() < inode.next_counted) return;
  index_.note_open(base_key(file), file.base().size());
  // A loader may open a huge file for every sample.
  inode.next_counted = Clock::now() + 20us * static_cast<int64_t>(file.base().size() / kChunkSize);
}

void Reader::note_close(const Inode& inode) {
  if (!index_.has_ordered_plan()) return;
  const PathHash path_hash = path_hash_of(inodes_.chain(inode));
  index_.with_plan([&](ReadPlan& plan) { plan.note_read(path_hash); });
}

void Reader::note_last_close(const InodeState& inode) {
  if (inode.entry.base().size() >= kChunkSize) disk_read_ahead_.forget(base_key(inode.entry));
}

std::optional<Slices> Reader::try_read(Handle& handle, uint64_t offset, size_t size) {
  Inode& inode = *handle.inode;
  auto locked = inode.state.lock();
  if (handle.dropped_pages_for)
    locked->pages_version = *std::exchange(handle.dropped_pages_for, std::nullopt);
  const auto parts = parts_of(locked->entry, locked->view(), offset, offset + size);
  const SourceKey base = base_key(locked->entry);
  const auto [ahead_from, ahead_to] =
      handle.read_ahead.advance(offset, size, settings_.tuning.read_ahead_chunks());
  const auto ahead = parts_of(locked->entry, locked->view(), ahead_from, ahead_to);
  const auto [near_from, near_to] = handle.read_ahead.nearby();
  const auto nearby = parts_of(locked->entry, locked->view(), near_from, near_to);
  for (const ChunkRange& part : parts) note_read(handle, part);
  locked.unlock();

  fetcher_.budget().note_asked(size);
  for (const ChunkRange& part : parts) asked_bytes_ += part.size;
  read_ahead(handle.inode, ahead);
  for (const ChunkRange& part : nearby) disk_read_ahead_.begin(part);
  Slices slices;
  uint64_t from_disk = 0;
  for (const ChunkRange& part : parts) {
    auto slice = disk_read_ahead_.take(part);
    if (!slice) slice = try_verify(inode, part);
    const bool was_loaded = slice.has_value();
    if (!slice) slice = try_find(part);
    if (!slice) return std::nullopt;
    // A chunk that is in memory has just been fetched, and is counted as that.
    if (was_loaded || slice->memory == nullptr) from_disk += slice->size;
    note_served(part, *slice);
    slices.push_back(std::move(*slice));
  }
  locked.relock();
  if (base_key(locked->entry) != base) return std::nullopt;
  note_delivery(*locked, parts);
  if (!slices.empty() && slices.back().file && slices.back().file != handle.last_file)
    handle.last_file = keep_open(slices.back().file);
  local_bytes_ += from_disk;
  return slices;
}

void Reader::read_ahead(const InodePtr& inode, const std::vector<ChunkRange>& parts) {
  for (const ChunkRange& part : parts) {
    if (part.kind == ChunkRange::Kind::kZeros || index_.contains(part.chunk())) continue;
    if (part.kind == ChunkRange::Kind::kExtent && in_buffer(part.source)) continue;
    loop_.spawn([this, inode, part]() -> Task<> { std::ignore = co_await fetch(*inode, part, true); });
  }
}

Async<Slices> Reader::read(InodePtr inode, uint64_t offset, size_t size) {
  constexpr int kMaxAttempts = 8;
  originals_.note_read(*inode);
  auto locked = inode->state.lock();
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const auto parts = parts_of(locked->entry, locked->view(), offset, offset + size);
    const SourceKey base = base_key(locked->entry);
    const auto state = [&] {
      return std::tuple(locked->version, locked->entry.ctime(), base_key(locked->entry));
    };
    const auto before = state();
    locked.unlock();
    Slices slices(parts.size());
    const auto fetched = co_await for_each_concurrently(loop_, parts.size(), 8, [&](size_t index) -> Async<> {
      CO_LET(slices[index], co_await fetch(*inode, parts[index], false));
      note_served(parts[index], slices[index]);
      // One that an earlier job left is read from this node too.
      if (slices[index].file) local_bytes_ += parts[index].size;
      co_return Result<>{};
    });
    if (failed_with(fetched, ErrorKind::kDataLost)) {
      locked.relock();
      co_return fail(EIO, "can't read {}: {}", printable(locked->entry.name()), fetched.error().text());
    }
    co_await originals_.await_opening(*inode);
    // A descriptor outlasts a new mode, if the file is open on the store too.
    if (failed_with(fetched, EACCES)) {
      locked.relock();
      if (!locked->shows_only_base() || std::exchange(locked->outdated_base, base) == base)
        co_return Failure(fetched.error());
      continue;
    }
    if (!fetched && fetched.error().code != ESTALE) co_return Failure(fetched.error());
    if (!fetched) CO_TRY(co_await revalidator_.recheck(inode));
    locked.relock();
    if (fetched && base_key(locked->entry) == base) {
      note_delivery(*locked, parts);
      co_return slices;
    }
    const bool is_stuck = state() == before && (locked->superseded || attempt > 0);
    if (is_stuck && (!locked->shows_only_base() || locked->outdated_base == base)) break;
    // A file that is appended to all the time is never as it was just seen.
    if ((is_stuck || attempt > 0) && locked->shows_only_base())
      locked->outdated_base = base_key(locked->entry);
  }
  co_return fail(ESTALE, "{} has changed on the backing store while it was open",
                 printable(locked->entry.name()));
}

Async<Slice> Reader::fetch(const Inode& inode, const ChunkRange& part, bool is_ahead) {
  if (part.kind == ChunkRange::Kind::kZeros) co_return Slice{.size = part.size};
  if (auto chunk = index_.find(part.chunk(), false)) co_return chunk->part(part.offset_in_chunk(), part.size);
  if (index_.contains(part.chunk()) || (part.kind == ChunkRange::Kind::kExtent && in_buffer(part.source))) {
    if (auto slice = co_await disk_.run([&] { return try_find(part); })) co_return std::move(*slice);
  }
  Source source = source_of(inodes_.chain(inode), part);
  const AncestorChain& chain = source.chain();
  if (part.kind == ChunkRange::Kind::kBase && base_key(chain.links(0)) != part.key) co_return fail(ESTALE);
  ChunkRequest want = want_for(source, part, {});
  if (const auto locked = inode.state.lock(); locked->outdated_base == part.key) {
    // These bytes are not proven to be that version's, so no other node or job may get them.
    source.set_key(stable_hash({raw(part.key)}, "outdated"));
    source.mutable_chain()->mutable_links(0)->clear_base();
    want.directly = [&](uint64_t offset, uint64_t length) { return originals_.read(inode, offset, length); };
    want.reads_store = true;
  }
  if (is_ahead && !fetcher_.is_worth_fetching(want)) co_return fail(EAGAIN);
  const FileId folder = parent_of(chain.links(0));
  const bool is_small = part.kind == ChunkRange::Kind::kBase && !want.directly && source.size() < kChunkSize;
  const FillTrigger::Miss miss = watch_.begin_miss(is_small ? std::optional(folder) : std::nullopt);
  if (miss.makes_busy && chain.links_size() > 1) {
    AncestorChain& busy = busy_folders_.emplace_back(chain);
    busy.mutable_links()->erase(busy.links().begin());
    folder_became_busy_.notify_all();
  }
  const ByteRange range{part.offset_in_chunk(), part.size};
  auto getting = is_ahead ? fetcher_.get(want) : fetcher_.get_range(want, range);
  auto slice = co_await std::move(getting);
  watch_.end_miss(miss);
  co_return slice;
}

Source Reader::source_of(AncestorChain file, const ChunkRange& part) {
  Source source;
  source.set_key(raw(part.key));
  source.set_size(part.source.length);
  source.set_file_offset(part.source.offset);
  if (part.kind == ChunkRange::Kind::kExtent) file.mutable_links(0)->clear_base();
  *source.mutable_chain() = std::move(file);
  return source;
}

Async<Bytes> Reader::read_written(const Source& source, Extent wanted) {
  const ReplicaReader::FromStore from_store = [&](uint64_t offset, uint64_t length) -> Async<Bytes> {
    Source drained = source;
    drained.set_file_offset(offset);
    drained.set_size(length);
    co_return co_await fetcher_.store().read(drained, 0);
  };
  co_return co_await replica_reader_.read(wanted, from_store);
}

ChunkRequest Reader::want_for(const Source& source, const ChunkRange& part, FetchReason reason) {
  ChunkRequest want{source, part.chunk().index, reason};
  if (part.kind == ChunkRange::Kind::kExtent) {
    want.directly = [this, &source, extent = part.source](uint64_t offset, uint64_t length) {
      return read_written(source, extent.clipped(extent.offset + offset, extent.offset + offset + length));
    };
  }
  return want;
}

Async<Slice> Reader::fetch_chunk(const Source& source, const ChunkRange& part, FetchReason reason) {
  const ChunkRequest want = want_for(source, part, reason);
  co_return co_await fetcher_.get(want);
}

Task<AncestorChain> Reader::next_busy_folder() {
  while (busy_folders_.empty()) co_await folder_became_busy_.wait();
  AncestorChain folder = std::move(busy_folders_.front());
  busy_folders_.pop_front();
  co_return folder;
}

bool Reader::in_buffer(const Extent& extent) const {
  return extent.holder == buffer_.rank() && buffer_.find(extent.blob);
}

}  // namespace cistern::fs
