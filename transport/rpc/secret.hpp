#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "transport/base/error.hpp"

namespace cistern::transport {

std::string random_bytes(size_t count);
uint64_t random_number();

// The job's shared key. Peers show that they know it without sending it.
class Secret {
 public:
  static constexpr size_t kSize = 32;

  static Result<Secret> from_bytes(std::string key);
  [[nodiscard]] std::string prove(std::string_view challenge) const;
  [[nodiscard]] bool accepts(std::string_view challenge, std::string_view proof) const;

 private:
  explicit Secret(std::string key) : key_(std::move(key)) {}
  std::string key_;
};

}  // namespace cistern::transport
