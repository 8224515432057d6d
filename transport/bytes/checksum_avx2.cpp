// Compiled with -mavx2, so it must use nothing inline that other files use too. Not every build of the
// library chooses by itself.

#define XXH_INLINE_ALL
#include "transport/bytes/checksum_xxhash.hpp"

constinit const cistern::transport::ChecksumKernels cistern::transport::kAvx2Checksums = kXxhashOfThisFile;
