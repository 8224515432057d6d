#pragma once

#include "fs/layer.hpp"
#include "transport/base/unique_fd.hpp"
#include "transport/bytes/bytes.hpp"

namespace cistern::fs {

// Bytes ready to be sent, which stay valid as long as the slice: in a file, in memory, or else zeros.
struct Slice {
  std::shared_ptr<const void> pin;
  std::shared_ptr<const UniqueFd> file;
  uint64_t file_offset = 0;
  const char* memory = nullptr;
  size_t size = 0;

  static Slice of(const Bytes& bytes) {
    return {.pin = bytes.owner, .memory = bytes.view.data(), .size = bytes.size()};
  }
  [[nodiscard]] Slice part(size_t offset, size_t length) const;
  // Blocks if the bytes are in a file. Not for zeros.
  [[nodiscard]] Result<Bytes> load(BufferPool& pool) const;
  // The same for bytes in a file, past the page cache. Empty if that has most of them, or if the disk or
  // their alignment rule it out.
  [[nodiscard]] std::optional<Bytes> load_directly(BufferPool& pool) const;
};

}  // namespace cistern::fs
