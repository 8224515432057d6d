#include "fs/vfs/coherence/revalidator.hpp"

#include "fs/vfs/inode/vfs.pb.h"

namespace cistern::fs {
namespace {

// More than this in one directory are a dataset that is read every epoch.
constexpr uint32_t kMaxPolledFiles = 16;
constexpr size_t kMaxBackgroundChecks = 8;

}  // namespace

Revalidator::Revalidator(Cluster& cluster, InodeTable& inodes, DirectoryClient& names,
                         const Settings& settings)
    : cluster_(cluster),
      inodes_(inodes),
      names_(names),
      settings_(settings),
      polls_(std::in_place, kMaxPolledFiles, settings.recheck_interval),
      waiting_(1s / 1ns, settings.recheck_interval) {}

FileTime Revalidator::own_due(const InodeState& inode, const Inode* directory, FileTime now) {
  const Duration interval = settings_.recheck_interval;
  if (inode.writing && inode.writing->writers > 0) return INT64_MAX;
  FileTime due = recheck_due(inode.entry, interval);
  if (due > now && inode.visits.polled() && directory != nullptr &&
      directory->polled_files <= kMaxPolledFiles) {
    if (!polls_.lock()->is_spent(now)) due = inode.entry.checked() + interval / 1ns;
  }
  return std::max(due, inode.no_check_before);
}

Duration Revalidator::visit(Inode& inode) {
  const FileTime now = file_time_now();
  const InodePtr directory = inodes_.parent(inode);
  const auto locked = inode.state.lock();
  if (locked->superseded || locked->entry.removed()) return settings_.recheck_interval;
  if (is_file(locked->entry) && locked->visits.note(now, settings_.recheck_interval) && directory)
    ++directory->polled_files;
  if (directory && !directory->was_used) directory->was_used = true;
  const FileTime due =
      std::min(own_due(*locked, directory.get(), now), directory ? directory->names_due.load() : INT64_MAX);
  return std::clamp<Duration>((due - now) * 1ns, 0s, settings_.recheck_interval);
}

Duration Revalidator::time_to_check_sample(const Inode& file, const Inode& directory) const {
  if (directory.polled_files <= kMaxPolledFiles) return 0s;
  const auto locked = file.state.lock();
  // Only an `open` would show that the directory is still in use.
  if (locked->may_be_open) return 0s;
  const bool is_touched = locked->superseded || locked->entry.seq() != 0 || locked->writing;
  if (!is_file(locked->entry) || locked->entry.linked() || is_touched) return 0s;
  return (recheck_due(locked->entry, settings_.recheck_interval) - file_time_now()) * 1ns;
}

bool Revalidator::may_be_outdated(const InodeState& inode) const {
  const Entry& entry = inode.entry;
  if (inode.superseded) return false;
  // Nothing is recalled of a file that has no name.
  if (entry.removed()) return settings_.shared && inode.is_open();
  return entry.mode() == 0 || inode.name_outdated || (settings_.shared && !kernels_keep_attributes(entry));
}

Async<> Revalidator::update(InodePtr inode) {
  if (visit(*inode) == 0s) co_await check_if_due(inode);
  auto locked = inode->state.lock();
  const bool outdated = may_be_outdated(*locked);
  locked.unlock();
  if (outdated) CO_TRY(co_await refresh(inode));
  co_return co_await pull(inode);
}

Task<> Revalidator::check_if_due(InodePtr inode) {
  // A check would wait for the lease, and what is cached can be read without one.
  if (!cluster_.has_lease()) co_return;
  const FileTime began = file_time_now();
  if (!waiting_.is_spent(began)) {
    co_await check(inode);
    waiting_.spend(began, file_time_now() - began);
  } else if (background_checks_ < kMaxBackgroundChecks) {
    ++background_checks_;
    cluster_.loop().spawn([this, inode]() -> Task<> {
      co_await check(inode);
      --background_checks_;
    });
  }
}

Task<> Revalidator::check(InodePtr inode) {
  const InodePtr directory = inodes_.parent(*inode);
  if (directory) co_await check_names(directory);
  const FileTime now = file_time_now();
  auto locked = inode->state.lock();
  if (locked->superseded || locked->entry.mode() == 0 || own_due(*locked, directory.get(), now) > now)
    co_return;
  // A slow store may leave this check unanswered.
  locked->no_check_before = now + settings_.recheck_interval / 2ns;
  if (recheck_due(locked->entry, settings_.recheck_interval) > now) polls_.lock()->spend(now, 1);
  locked.unlock();
  std::ignore = co_await fetch(inode, StoreCheck::kBrief);
}

// The kernel walks a path that it knows without asking, so the directories above are checked too.
Task<> Revalidator::check_names(InodePtr directory) {
  if (directory->names_due > file_time_now()) co_return;
  directory->names_due = file_time_now() + settings_.recheck_interval / 30ns;
  const InodePtr above = inodes_.parent(*directory);
  if (above) co_await check_names(above);
  const AncestorChain chain = inodes_.chain(*directory);
  const auto left = co_await names_.recheck_if_due(chain);
  if (left)
    directory->names_due =
        std::min(file_time_now() + *left / 1ns, above ? above->names_due.load() : INT64_MAX);
}

Async<> Revalidator::refresh(InodePtr inode) { return fetch(std::move(inode), StoreCheck::kNone); }

Async<> Revalidator::recheck(InodePtr inode) { return fetch(std::move(inode), StoreCheck::kForced); }

Async<> Revalidator::fetch(InodePtr inode, StoreCheck store_check) {
  AncestorChain chain = inodes_.chain(*inode);
  const Entry known = chain.links(0);
  chain.mutable_links()->erase(chain.links().begin());
  Result<Entry> entry = fail(ENOENT);
  if (!known.removed() && (!chain.links().empty() || inode->id == kRoot)) {
    auto finding = store_check == StoreCheck::kNone
                       ? names_.find(chain, known.name())
                       : names_.recheck(chain, known.name(), store_check == StoreCheck::kForced);
    entry = co_await std::move(finding);
    if (!entry && is_network_failure(entry.error())) co_return Failure(entry.error());
  }
  if (inode->id != kRoot && (!entry || id_of(*entry) != inode->id)) {
    Describe request;
    request.set_id(raw(inode->id));
    entry = co_await cluster_.call_sequencer<Entry>(request);
  }
  if (entry) inodes_.absorb(*inode, *entry);
  if (entry) co_return Result<>{};
  const auto locked = inode->state.lock();
  // Deleted outside the job. What is cached of it can still be read.
  co_return failed_with(entry, ESTALE) && locked->is_open() ? Result<>{} : Failure(entry.error());
}

Async<bool> Revalidator::ask_writers(const Entry& file) {
  std::vector<Rank> others;
  for (const uint32_t rank : file.writers()) {
    if (Rank{rank} != cluster_.self() && cluster_.is_member(Rank{rank})) others.emplace_back(Rank{rank});
  }
  if (others.empty()) co_return false;
  Share request;
  request.set_id(file.id());
  bool changed = false;
  Result<> outcome;
  co_await cluster_.on_each(others, [&](Rank rank) -> Task<> {
    const auto shared = co_await cluster_.call_with_retry<Shared>(rank, request);
    // One that has gone leaves the file at its last version.
    if (!shared && is_unreachable(shared.error()) && cluster_.is_cut_off())
      outcome = fail(EIO, "rank {} is writing {}, and does not answer", raw(rank), printable(file.name()));
    changed = changed || !shared || shared->seq() == 0 || shared->seq() > file.seq();
  });
  CO_TRY(outcome);
  co_return changed;
}

Async<> Revalidator::pull(InodePtr inode) {
  auto locked = inode->state.lock();
  if (locked->entry.writers().empty() || locked->superseded) co_return Result<>{};
  const Entry file = locked->entry;
  locked.unlock();
  CO_LET(const bool changed, co_await ask_writers(file));
  if (changed) CO_TRY(co_await refresh(inode));
  co_return Result<>{};
}

}  // namespace cistern::fs
