#include "transport/bytes/checksum.hpp"

#include <xxhash.h>

#include <random>

#include "test/catch.hpp"

namespace cistern::transport {
namespace {

TEST_CASE("checksums are the library's own, whatever this processor has, and however the bytes are cut") {
  const unsigned seed = GENERATE(range(0U, 40U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  std::string bytes(random() % (1U << (seed / 2)), '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  RunningChecksum running(GENERATE(false, true) ? fastest_checksums() : kPlainChecksums);
  for (size_t offset = 0, length = 0; offset < bytes.size(); offset += length)
    running.add(std::string_view(bytes).substr(offset, length = random() % 5000));
  const uint64_t expected = XXH3_64bits(bytes.data(), bytes.size());
  CHECK(checksum(bytes) == expected);
  CHECK(running.take() == expected);
}

}  // namespace
}  // namespace cistern::transport
