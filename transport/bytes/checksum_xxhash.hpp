#pragma once

#include <xxhash.h>

#include "transport/bytes/checksum_kernels.hpp"

namespace cistern::transport {
namespace {  // Each file that includes this has another build of the library.

constexpr ChecksumKernels kXxhashOfThisFile{
    .whole = [](const void* bytes, size_t size) -> uint64_t { return XXH3_64bits(bytes, size); },
    .begin = []() -> void* {
      XXH3_state_t* const state = XXH3_createState();
      if (state != nullptr) XXH3_64bits_reset(state);
      return state;
    },
    .add = [](void* state, const void* bytes,
              size_t size) { XXH3_64bits_update(static_cast<XXH3_state_t*>(state), bytes, size); },
    .take = [](void* state) -> uint64_t {
      const uint64_t sum = XXH3_64bits_digest(static_cast<XXH3_state_t*>(state));
      XXH3_64bits_reset(static_cast<XXH3_state_t*>(state));
      return sum;
    },
    .end = [](void* state) { XXH3_freeState(static_cast<XXH3_state_t*>(state)); }};

}  // namespace
}  // namespace cistern::transport
