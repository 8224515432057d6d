#include "fs/vfs/names/directory_cursor.hpp"

namespace cistern::fs {

namespace {

constexpr size_t kRememberedNames = 65536;

}  // namespace

std::shared_ptr<const Listing> DirectoryCursor::try_read(bool from_start) {
  auto recent = from_start ? tree_.recent_listing(*directory_) : nullptr;
  const auto listing = listing_.lock();
  if (from_start) listing->swap(recent);
  return *listing;
}

Async<std::vector<Entry>> DirectoryCursor::read(uint64_t position, size_t limit) {
  if (position == 0) began_ = Clock::now();
  if (position < first_) {
    first_ = 0;
    names_ = {""};
  }
  // Only a seek goes round more than once.
  for (;;) {
    const uint64_t start = std::min(position, first_ + names_.size() - 1);
    const std::string after = names_[start - first_];
    CO_LET(auto entries, co_await tree_.list_after(directory_, after, limit));
    names_.resize(std::clamp<uint64_t>(start + 1, first_ + 1, first_ + names_.size()) - first_);
    for (const Entry& entry : entries) names_.push_back(entry.name());
    for (; names_.size() > kRememberedNames; ++first_) names_.pop_front();
    if (entries.empty()) tree_.note_listed(*directory_, began_);
    if (start == position || entries.empty()) co_return entries;
  }
}

uint64_t DirectoryCursors::open(NamespaceOps& tree, InodePtr directory) {
  const auto table = table_.lock();
  table->cursors[++table->last_handle] = std::make_shared<DirectoryCursor>(tree, std::move(directory));
  return table->last_handle;
}

std::shared_ptr<DirectoryCursor> DirectoryCursors::at(uint64_t handle) const {
  const auto table = table_.lock();
  return table->cursors.at(handle);
}

void DirectoryCursors::release(uint64_t handle) {
  std::shared_ptr<DirectoryCursor> released;  // ends after the lock is released
  const auto table = table_.lock();
  released = std::move(table->cursors.extract(handle).mapped());
}

}  // namespace cistern::fs
