#pragma once

#include <cstddef>
#include <cstdint>

namespace cistern::transport {

// XXH3, as it is built for one kind of processor. All give the same sums.
struct ChecksumKernels {
  uint64_t (*whole)(const void* bytes, size_t size);
  // Null without memory.
  void* (*begin)();
  void (*add)(void* state, const void* bytes, size_t size);
  // Starts afresh too.
  uint64_t (*take)(void* state);
  void (*end)(void* state);
};

extern const ChecksumKernels kPlainChecksums;
// Only on x86-64, and only for a processor that has it.
extern const ChecksumKernels kAvx2Checksums;

}  // namespace cistern::transport
