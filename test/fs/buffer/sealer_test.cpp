#include "fs/buffer/sealer.hpp"

#include <random>

#include "test/catch.hpp"

namespace cistern {
namespace {

constexpr BlobId kBlob{7};

struct SealedBytes {
  Result<> write(uint64_t offset, const std::string& data) {
    TRY(sealer.open(kBlob, offset, offset + data.size(),
                    [&](uint64_t from, uint64_t length) { return bytes.substr(from, length); }));
    bytes.replace(offset, data.size(), data);
    sealer.add(kBlob, offset, data);
    return {};
  }

  Sealer sealer;
  std::string bytes = std::string(3 * Sealer::kLongest, '\0');
};

TEST_CASE("after writes in any order, the seals cover just what was written, and match it") {
  std::mt19937 random(GENERATE(range(0U, 8U)));
  SealedBytes blob;
  uint64_t next = 0;
  for (int turn = 0; turn < 40; ++turn) {
    const size_t length = 1 + random() % (random() % 4 == 0 ? Sealer::kLongest : 5000);
    if (random() % 2 == 0 || next + length > blob.bytes.size())
      next = random() % (blob.bytes.size() - length);
    REQUIRE(blob.write(next, std::string(length, static_cast<char>(1 + turn))));
    next += length;
  }
  std::string unsealed = blob.bytes;
  for (const Seal& seal : blob.sealer.take()) {
    const std::string part = unsealed.substr(seal.offset(), seal.length());
    REQUIRE((!part.contains('\0') && checksum(part) == seal.checksum()));
    REQUIRE(seal.offset() / Sealer::kLongest == (end_of(seal) - 1) / Sealer::kLongest);
    unsealed.replace(seal.offset(), seal.length(), seal.length(), '\0');
  }
  CHECK(unsealed.find_first_not_of('\0') == std::string::npos);
}

TEST_CASE("overwriting part of a seal does not bless damage in the rest") {
  SealedBytes blob;
  REQUIRE(blob.write(0, "0123456789"));
  blob.bytes[9] = 'x';
  CHECK(failed_with(blob.write(0, "new"), EBADMSG));
}

}  // namespace
}  // namespace cistern
