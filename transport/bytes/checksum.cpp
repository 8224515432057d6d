#include "transport/bytes/checksum.hpp"

#include "transport/bytes/checksum_xxhash.hpp"

namespace cistern::transport {

constinit const ChecksumKernels kPlainChecksums = kXxhashOfThisFile;

const ChecksumKernels& fastest_checksums() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return kAvx2Checksums;
#endif
  return kPlainChecksums;
}

RunningChecksum::RunningChecksum(const ChecksumKernels& kernels)
    : kernels_(&kernels), state_(kernels.begin(), kernels.end) {
  if (!state_) throw std::bad_alloc();
}

}  // namespace cistern::transport
