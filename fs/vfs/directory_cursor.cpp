#include "fs/vfs/directory_cursor.hpp"

namespace cistern {

namespace {

constexpr size_t kRememberedNames = 65536;

}  // namespace

Async<std::vector<Entry>> DirectoryCursor::read(uint64_t position, size_t limit) {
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
    if (start == position || entries.empty()) co_return entries;
  }
}

}  // namespace cistern
