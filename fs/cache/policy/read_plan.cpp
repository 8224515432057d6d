#include "fs/cache/policy/read_plan.hpp"

namespace cistern::fs {

ReadPlan::ReadPlan(std::span<const PathHash> files, std::vector<float> weights)
    : weights_(std::move(weights)), done_(weights_.empty() ? files.size() : 0) {
  occurrences_.reserve(files.size());
  for (const PathHash file : files) occurrences_.emplace_back(file, occurrences_.size());
  std::ranges::sort(occurrences_);
}

void ReadPlan::add_alias(PathHash target, PathHash link) {
  if (occurrences_of(target).empty()) aliases_[target] = link;
}

std::span<const ReadPlan::Occurrence> ReadPlan::occurrences_of(PathHash file) const {
  if (const auto alias = aliases_.find(file); alias != aliases_.end()) file = alias->second;
  return std::ranges::equal_range(occurrences_, file, {}, &Occurrence::first);
}

bool ReadPlan::is_past(size_t position) const {
  return position < done_.size() && (done_[position] || position + kSlack < cursor_);
}

double ReadPlan::need_after(PathHash file, size_t reads) const {
  for (const auto& [path_hash, position] : occurrences_of(file)) {
    if (!is_ordered()) return weights_[position];
    if (!is_past(position) && reads-- == 0) return static_cast<double>(done_.size() - position);
  }
  return 0;
}

void ReadPlan::note_read(PathHash file) {
  const auto occurrences = occurrences_of(file);
  if (!is_ordered() || occurrences.empty()) return;
  // A file that is opened twice must not count for the next epoch too.
  const auto nearest = std::ranges::min_element(occurrences, {}, [this](const Occurrence& one) {
    return std::max<size_t>(one.second, cursor_) - std::min<size_t>(one.second, cursor_);
  });
  if (done_[nearest->second]) return;
  for (auto earlier = occurrences.begin(); earlier <= nearest; ++earlier) done_[earlier->second] = true;
  latest_.at(reads_++ % latest_.size()) = nearest->second;
  while (first_undone_ < done_.size() && done_[first_undone_]) ++first_undone_;
  auto sorted = latest_;
  std::ranges::nth_element(sorted, sorted.begin() + sorted.size() / 2);
  cursor_ = std::max(first_undone_, sorted[sorted.size() / 2]);
}

}  // namespace cistern::fs
