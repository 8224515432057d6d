#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transport/base/synchronized.hpp"

namespace cistern::transport {

// Immutable bytes, and whatever keeps them alive. Copies share them.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::string_view view;

  static Bytes from(std::string text);
  [[nodiscard]] size_t size() const { return view.size(); }
};

// Memory that is being filled.
struct MutableBuffer {
  std::shared_ptr<void> owner;
  std::span<char> span;

  [[nodiscard]] Bytes first(size_t count) const { return {owner, {span.data(), count}}; }
};

// The unit of bulk transfer.
constexpr size_t kBulkSize = size_t{2} << 20U;
// Less than this is not worth a buffer, or a rendezvous.
constexpr size_t kSmallestBulk = kBulkSize / 8;

// A fixed region of bulk buffers, which the transport registers with the network once. Thread-safe, and it
// must outlive its buffers.
class BufferPool {
 public:
  explicit BufferPool(size_t buffers) { resize(buffers); }
  BufferPool(const BufferPool&) = delete;
  ~BufferPool();

  // Never waits, since two nodes could wait for each other's buffers: it falls back to the heap.
  MutableBuffer take(size_t size);
  [[nodiscard]] std::span<char> region() const { return region_; }
  [[nodiscard]] bool contains(const char* byte) const;

  // These two are for the transport, before any buffer is taken.
  void resize(size_t buffers);
  void note_registered() { is_registered_ = true; }
  // Then the network reaches these buffers by itself, and any other memory only through a copy.
  [[nodiscard]] bool is_registered() const { return is_registered_; }

 private:
  bool is_registered_ = false;
  std::span<char> region_;
  Synchronized<std::vector<char*>> free_;
};

}  // namespace cistern::transport
