#pragma once

#include <sys/resource.h>

#include <atomic>
#include <memory>

namespace cistern {

// The right to keep one descriptor open between calls. Those get a quarter of the process's limit, and
// whoever finds none left opens the file for each call. Thread-safe.
using DescriptorSlot = std::shared_ptr<const void>;

// Null if none is left.
inline DescriptorSlot take_descriptor_slot() {
  static std::atomic<int64_t> left = [] {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    return static_cast<int64_t>(limit.rlim_cur / 4);
  }();
  for (int64_t seen = left; seen > 0;) {
    if (left.compare_exchange_weak(seen, seen - 1)) return {&left, [](const void*) { ++left; }};
  }
  return nullptr;
}

// The same file, holding a slot; or null.
template <class File>
std::shared_ptr<File> keep_open(std::shared_ptr<File> file) {
  DescriptorSlot slot = take_descriptor_slot();
  if (!slot) return nullptr;
  File* const kept = file.get();
  return {
      std::make_shared<std::pair<DescriptorSlot, std::shared_ptr<File>>>(std::move(slot), std::move(file)),
      kept};
}

}  // namespace cistern
