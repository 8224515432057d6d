#include "fs/vfs/read/originals.hpp"

#include <fcntl.h>

#include <numeric>

#include "fs/vfs/read/source_keys.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kLookInterval = 1s;
// Most files have been read or closed by then, and cost the store nothing more.
constexpr Duration kFirstLook = 20ms;
constexpr Duration kTimeoutForOpening = 250ms;
constexpr int64_t kPromptLooks = 64;
// A hung store must leave threads for reading.
constexpr size_t kMaxLooks = 16;
constexpr size_t kSampleSize = 64 << 10U;

// Whether the file still has, at `offset`, what was cached of it.
Result<bool> still_has(const BackingFile& file, uint64_t offset, const Slice& cached, BufferPool& buffers) {
  LET(const Bytes before, cached.load(buffers));
  std::string now(before.size(), '\0');
  LET(const size_t count, file.read(now, offset));
  return count == now.size() && now == before.view;
}

}  // namespace

Originals::Originals(Loop& loop, InodeTable& inodes, Locator& locator, ChunkIndex& index, Kernel& kernel,
                     BufferPool& buffers, BlockingPool& pool)
    : loop_(loop),
      inodes_(inodes),
      locator_(locator),
      index_(index),
      kernel_(kernel),
      buffers_(buffers),
      pool_(pool),
      looked_(loop),
      watching_(loop),
      watch_(std::in_place, Allowance(kPromptLooks, kLookInterval)) {}

Task<> Originals::run() {
  for (;;) {
    co_await loop_.sleep(kFirstLook);
    const Instant now = Clock::now();
    Duration pause = kNoDeadline;
    auto watch = watch_.lock();
    for (auto& [ino, watched] : watch->watched) {
      if (!watched.is_busy && watched.due <= now) look_at(watch, watched);
      pause = std::min<Duration>(pause, watched.is_busy ? kLookInterval : watched.due - now);
    }
    const bool is_busy = std::exchange(watch->has_new, false);
    watch.unlock();
    if (!is_busy && pause > 0s) co_await watching_.wait(pause);
  }
}

void Originals::note_open(const InodePtr& inode, const Entry& file) {
  if (!file.has_base()) return;
  const auto watch = watch_.lock();
  Watched& watched = watch->watched[inode->ino] = {.inode = inode, .due = Clock::now() + kFirstLook};
  if (!std::exchange(watch->has_new, true))
    loop_.spawn([this]() -> Task<> { co_return watching_.notify_all(); });
  // A smaller one comes whole with its first read.
  if (file.base().size() <= kChunkSize || watch->prompt_looks.is_spent(file_time_now())) return;
  watch->prompt_looks.spend(file_time_now(), 1);
  look_at(watch, watched);
}

void Originals::note_read(const Inode& inode) {
  const auto watch = watch_.lock();
  const auto watched = watch->watched.find(inode.ino);
  if (watched != watch->watched.end() && !watched->second.is_busy &&
      !std::exchange(watched->second.is_read, true))
    watched->second.due = Clock::now() + kLookInterval;
}

void Originals::note_close(const Inode& inode) {
  const auto watch = watch_.lock();
  watch->watched.erase(inode.ino);
}

void Originals::let_go(const std::set<uint64_t>& files) {
  const auto watch = watch_.lock();
  std::erase_if(watch->watched, [&](const auto& item) { return files.contains(raw(item.second.inode->id)); });
}

Task<> Originals::await_opening(const Inode& inode) {
  for (;;) {
    auto watch = watch_.lock();
    const auto watched = watch->watched.find(inode.ino);
    if (watched == watch->watched.end() || !watched->second.is_busy || watched->second.original) co_return;
    const Duration left = watched->second.due - Clock::now();
    watch.unlock();
    if (left <= 0s) co_return;
    co_await looked_.wait(left);
  }
}

void Originals::look_at(const Locked<Watch>& watch, Watched& watched) {
  if (watch->looking == kMaxLooks) return;
  ++watch->looking;
  watched.is_busy = true;
  watched.due = Clock::now() + kTimeoutForOpening;
  loop_.spawn([this, inode = watched.inode] { return look(inode); });
}

Task<> Originals::look(InodePtr inode) {
  auto locked = inode->state.lock();
  const bool follows = locked->superseded && locked->shows_only_base();
  // Seeing whether all is cached takes as long as the file is.
  const Duration interval =
      std::max<Duration>(kLookInterval, 1ms * static_cast<int64_t>(chunk_count(locked->content.size())));
  locked.unlock();
  auto looking = follows ? follow_appends(inode) : open_if_uncached(inode);
  const auto outcome = co_await std::move(looking);

  const auto watch = watch_.lock();
  --watch->looking;
  if (const auto watched = watch->watched.find(inode->ino); watched != watch->watched.end()) {
    watched->second.is_busy = false;
    watched->second.due = Clock::now() + (outcome ? interval : 30 * interval);
  }
  looked_.notify_all();
}

Async<> Originals::open_if_uncached(InodePtr inode) {
  const AncestorChain chain = inodes_.chain(*inode);
  const Entry& file = chain.links(0);
  // What the job has touched is for the drain to move, and to keep for those who have it open.
  if (file.seq() != 0) keep_for(*inode, nullptr);
  if (file.seq() != 0 || kept_for(*inode, file.base().identity()) || !take_descriptor_slot())
    co_return Result<>{};
  const std::vector<uint64_t> cached = index_.bytes_of(base_key(file), file.base().size());
  if (std::reduce(cached.begin(), cached.end()) == file.base().size()) co_return Result<>{};

  Entry found;
  CO_LET(OriginalPtr original, co_await find(chain, found));
  const auto locked = inode->state.lock();
  // Else the next read finds the new version, which no program can tell from having opened it a little later.
  if (same_version(found.base(), locked->entry.base())) locked->served = true;
  if (same_version(found.base(), locked->entry.base())) keep_for(*inode, std::move(original));
  co_return Result<>{};
}

// Checks no longer reach an inode that has been superseded, but `tail -f` must still see its file grow.
Async<> Originals::follow_appends(InodePtr inode) {
  const Locator::Work nothing = [](const BackingFile&) { return Result<>{}; };
  CO_LET(const Entry found, co_await visit(*inode, nothing));
  auto locked = inode->state.lock();
  if (!locked->shows_only_base() || found.base().size() <= locked->content.size()) co_return Result<>{};
  Entry grown = locked->entry;
  *grown.mutable_base() = found.base();
  *grown.mutable_content() = found.content();
  grown.set_mtime(found.mtime());
  grown.set_ctime(found.ctime());
  grown.set_allocated(found.allocated());
  grown.set_checked(grown.checked() + 1);
  grown.set_generation(file_time_now());
  locked->absorb(grown);
  locked->served = true;
  locked->outdated_base = base_key(locked->entry);
  locked.unlock();
  kernel_.forget_attributes(inode->ino);
  co_return Result<>{};
}

Async<Originals::OriginalPtr> Originals::find(const AncestorChain& chain, Entry& found) {
  // Closing a file may wait for the store.
  const auto close = [&loop = loop_, &pool = pool_](Original* closed) {
    loop.spawn([&pool, owned = std::unique_ptr<Original>(closed)]() -> Task<> {
      co_await pool.run([&] { owned->file.reset(); });
    });
  };
  const OriginalPtr original(
      new Original{
          .identity = chain.links(0).base().identity(), .slot = take_descriptor_slot(), .comparing{loop_, 1}},
      close);
  const Locator::Work keep = [&](const BackingFile& file) -> Result<> {
    original->file = file;
    LET(found, file.stat_uncached());
    return {};
  };
  CO_TRY(co_await locator_.visit(chain, O_RDONLY, keep, true));
  co_return original;
}

Originals::OriginalPtr Originals::kept_for(const Inode& inode, uint64_t identity) {
  const auto watch = watch_.lock();
  const auto watched = watch->watched.find(inode.ino);
  const OriginalPtr kept = watched == watch->watched.end() ? nullptr : watched->second.original;
  return kept && kept->identity == identity ? kept : nullptr;
}

void Originals::keep_for(const Inode& inode, OriginalPtr original) {
  const auto watch = watch_.lock();
  const auto watched = watch->watched.find(inode.ino);
  if (watched != watch->watched.end() && (!original || original->slot))
    watched->second.original = std::move(original);
}

// Times and size can't tell an append or a `touch` from a rewrite, so some bytes that were read are compared.
Async<Entry> Originals::visit(const Inode& inode, Locator::Work work) {
  const AncestorChain chain = inodes_.chain(inode);
  const Fingerprint& opened = chain.links(0).base();
  auto locked = inode.state.lock();
  const bool was_served = locked->served;
  const std::set<uint64_t> sampled{0, locked->served_chunk};
  locked.unlock();
  std::map<uint64_t, Slice> samples;
  co_await pool_.run([&] {
    for (const uint64_t index : sampled) {
      if (auto cached = index_.find({base_key(chain.links(0)), index}))
        samples[index * kChunkSize] = cached->part(0, std::min(cached->size, kSampleSize));
    }
  });

  Entry found;
  OriginalPtr original = kept_for(inode, opened.identity());
  // The store may have given its identity to another file.
  const bool is_doubtful = !original && was_served && samples.empty();
  if (!original) {
    CO_LET(original, co_await find(chain, found));
  }
  const auto checked = [&](const BackingFile& file) -> Result<> {
    TRY(work(file));
    LET(found, file.stat_uncached());
    if (found.base().size() < opened.size() || (is_doubtful && !same_version(found.base(), opened)))
      return fail(ESTALE);
    for (const auto& [offset, cached] : samples) {
      LET(const bool is_same, still_has(file, offset, cached, buffers_));
      if (!is_same) return fail(ESTALE);
    }
    return {};
  };
  const auto visited = co_await pool_.run([&] { return checked(*original->file); });
  if (!visited) co_return failed_with(visited, ENOENT) ? fail(ESTALE) : Failure(visited.error());
  keep_for(inode, original);
  if (found.base().size() == opened.size() && !same_version(found.base(), opened))
    CO_TRY(co_await compare_cached(*original, chain.links(0), found.mtime()));
  co_return found;
}

// A file that has kept its size has been touched, or updated anywhere within. Only its bytes tell which.
Async<> Originals::compare_cached(Original& original, const Entry& opened, FileTime modified) {
  const auto turn = co_await original.comparing.acquire();
  if (original.compared == modified || !original.likeness) co_return original.likeness;
  for (uint64_t index = 0; index < chunk_count(opened.base().size()) && original.likeness; ++index) {
    const ChunkKey key{base_key(opened), index};
    if (!index_.contains(key)) continue;
    CO_LET(const bool is_same, co_await pool_.run([&]() -> Result<bool> {
      const auto cached = index_.find(key);
      return cached ? still_has(*original.file, index * kChunkSize, *cached, buffers_) : true;
    }));
    if (!is_same) original.likeness = fail(ESTALE);
  }
  original.compared = modified;
  co_return original.likeness;
}

Async<Bytes> Originals::read(const Inode& inode, uint64_t offset, uint64_t length) {
  const MutableBuffer space = buffers_.take(length);
  const Locator::Work fill = [&](const BackingFile& file) -> Result<> {
    LET(const size_t count, file.read(space.span, offset));
    return count == length ? Result<>{} : fail(ESTALE);
  };
  CO_TRY(co_await visit(inode, fill));
  co_return space.first(length);
}

}  // namespace cistern::fs
