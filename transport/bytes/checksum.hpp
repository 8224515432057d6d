#pragma once

#include <memory>
#include <string_view>

#include "transport/bytes/checksum_kernels.hpp"

namespace cistern::transport {

const ChecksumKernels& fastest_checksums();

// XXH3, which finds damage but not forgery.
inline uint64_t checksum(std::string_view bytes) {
  return fastest_checksums().whole(bytes.data(), bytes.size());
}

// The same, of bytes that come a part at a time.
class RunningChecksum {
 public:
  explicit RunningChecksum(const ChecksumKernels& kernels = fastest_checksums());

  void add(std::string_view bytes) { kernels_->add(state_.get(), bytes.data(), bytes.size()); }
  // Of all that was added since the last call.
  uint64_t take() { return kernels_->take(state_.get()); }

 private:
  const ChecksumKernels* kernels_;
  std::unique_ptr<void, void (*)(void*)> state_;
};

}  // namespace cistern::transport
