#include "transport/bytes/bytes.hpp"

#include <sys/mman.h>

#include <new>

namespace cistern::transport {

Bytes Bytes::from(std::string text) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  return {owner, *owner};
}

void BufferPool::resize(size_t buffers) {
  if (!region_.empty()) ::munmap(region_.data(), region_.size());
  const auto free = free_.lock();
  free->clear();
  const size_t size = buffers * kBulkSize;
  void* const memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  ::madvise(memory, size, MADV_HUGEPAGE);
  region_ = {static_cast<char*>(memory), size};
  for (size_t index = 0; index < buffers; ++index) free->push_back(&region_[index * kBulkSize]);
}

BufferPool::~BufferPool() { ::munmap(region_.data(), region_.size()); }

bool BufferPool::contains(const char* byte) const {
  return std::less_equal<>()(region_.data(), byte) && std::less<>()(byte, region_.data() + region_.size());
}

MutableBuffer BufferPool::take(size_t size) {
  if (size >= kSmallestBulk && size <= kBulkSize) {
    if (const auto free = free_.lock(); !free->empty()) {
      char* const buffer = free->back();
      free->pop_back();
      const auto give_back = [this](char* returned) { free_.lock()->push_back(returned); };
      return {std::shared_ptr<char>(buffer, give_back), {buffer, size}};
    }
  }
  const std::shared_ptr<char[]> heap = std::make_unique_for_overwrite<char[]>(size);
  return {heap, {heap.get(), size}};
}

}  // namespace cistern::transport
