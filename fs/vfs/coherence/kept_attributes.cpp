#include "fs/vfs/coherence/kept_attributes.hpp"

namespace cistern::fs {

Duration KeptAttributes::grant(const Inode& file) {
  const InodePtr directory = kernel_.forgets_answers_in_flight() ? inodes_.parent(file) : nullptr;
  const Duration life = directory ? revalidator_.time_to_check_sample(file, *directory) : 0s;
  if (life <= settings_.recheck_interval) return 0s;
  const auto table = table_.lock();
  table->by_directory.try_emplace(directory->ino, directory).first->second.files.push_back(file.ino);
  if (!std::exchange(table->is_watched, true)) loop_.spawn([this] { return watch(); });
  return life;
}

Task<> KeptAttributes::watch() {
  constexpr size_t kChecksAtOnce = 8;
  for (;;) {
    co_await loop_.sleep(settings_.recheck_interval / 30);
    std::vector<InodePtr> due;
    auto table = table_.lock();
    table->is_watched = !table->by_directory.empty();
    if (!table->is_watched) co_return;
    const FileTime now = file_time_now();
    for (const auto& [ino, kept] : table->by_directory) {
      if (kept.directory->names_due <= now) due.push_back(kept.directory);
    }
    table.unlock();
    std::ignore = co_await for_each_concurrently(loop_, due.size(), kChecksAtOnce,
                                                 [&](size_t index) { return renew_or_revoke(due[index]); });
  }
}

Async<> KeptAttributes::renew_or_revoke(InodePtr directory) {
  if (directory->was_used.exchange(false)) {
    co_await revalidator_.check_names(directory);
    co_await invalidators_.run([&] { prune(directory->ino); });
    co_return Result<>{};
  }
  const auto kept = table_.lock()->by_directory.extract(directory->ino);
  co_await invalidators_.run([&] {
    for (const FuseIno file : kept.mapped().files) kernel_.forget_attributes(file);
  });
  co_return Result<>{};
}

// The kernel asks again after each read that reaches the daemon, for the access time; and a file that it has
// forgotten comes back under a new number.
void KeptAttributes::prune(FuseIno directory) {
  auto table = table_.lock();
  Kept& kept = table->by_directory.at(directory);
  if (kept.files.size() <= kept.pruned_size + kept.pruned_size / 4) return;
  std::vector<FuseIno> files = std::exchange(kept.files, {});
  table.unlock();
  std::ranges::sort(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  std::erase_if(files, [this](FuseIno file) { return !inodes_.has(file); });
  table.relock();
  kept.files.insert(kept.files.end(), files.begin(), files.end());
  kept.pruned_size = kept.files.size();
}

}  // namespace cistern::fs
