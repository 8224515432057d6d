#include "fs/drain/state/sweeper.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kSweepInterval = 2s;

}  // namespace

bool Sweeper::has_work() const {
  return is_sweeping_ || !unlinked_files_.empty() || !stale_.empty() || scaffolds_.has_unused() ||
         !unneeded_spills_.empty();
}

Task<> Sweeper::sweep() {
  const bool wanted = demands_.sweep_wanted;
  is_sweeping_ = true;
  co_await unlinked_files_.sweep();
  co_await stale_.clear();
  co_await scaffolds_.remove_unused();
  for (const BlobId spill : std::exchange(unneeded_spills_, {})) {
    const auto removed = co_await spills_.remove(spill);
    if (!removed && is_transient(removed.error())) unneeded_spills_.push_back(spill);
    tree_.note_disturbance(kRoot);
  }
  const Plan nothing;
  std::ignore = co_await tree_.finish(nothing.directory_times);
  is_sweeping_ = false;
  next_sweep_ = Clock::now() + kSweepInterval;
  if (wanted) demands_.sweep_wanted = false;
}

}  // namespace cistern::fs
