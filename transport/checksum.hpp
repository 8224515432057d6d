#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

struct XXH3_state_s;

namespace cistern {

// XXH3, which finds damage but not forgery.
uint64_t checksum(std::string_view bytes);

// The same, of bytes that come a part at a time.
class RunningChecksum {
 public:
  RunningChecksum();

  void add(std::string_view bytes);
  // Of all that was added since the last call.
  uint64_t take();

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };

  std::unique_ptr<XXH3_state_s, Free> state_;
};

}  // namespace cistern
