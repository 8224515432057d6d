#include "fs/buffer/block_checksummer.hpp"

#include <random>

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

constexpr BlobId kBlob{7};

struct BlockBytes {
  Result<> write(uint64_t offset, const std::string& data) {
    TRY(checksummer.open(kBlob, offset, offset + data.size(),
                         [&](uint64_t from, uint64_t length) { return bytes.substr(from, length); }));
    bytes.replace(offset, data.size(), data);
    checksummer.add(kBlob, offset, data);
    return {};
  }

  BlockChecksummer checksummer;
  std::string bytes = std::string(3 * BlockChecksummer::kLongest, '\0');
};

TEST_CASE("after writes in any order, the seals cover just what was written, and match it") {
  std::mt19937 random(GENERATE(range(0U, 8U)));
  BlockBytes blob;
  uint64_t next = 0;
  for (int turn = 0; turn < 40; ++turn) {
    const size_t length = 1 + random() % (random() % 4 == 0 ? BlockChecksummer::kLongest : 5000);
    if (random() % 2 == 0 || next + length > blob.bytes.size())
      next = random() % (blob.bytes.size() - length);
    REQUIRE(blob.write(next, std::string(length, static_cast<char>(1 + turn))));
    next += length;
  }
  std::string unsealed = blob.bytes;
  for (const BlockChecksum& block : blob.checksummer.take()) {
    const std::string part = unsealed.substr(block.offset(), block.length());
    REQUIRE((!part.contains('\0') && checksum(part) == block.checksum()));
    REQUIRE(block.offset() / BlockChecksummer::kLongest == (end_of(block) - 1) / BlockChecksummer::kLongest);
    unsealed.replace(block.offset(), block.length(), block.length(), '\0');
  }
  CHECK(unsealed.find_first_not_of('\0') == std::string::npos);
}

TEST_CASE("overwriting part of a seal does not bless damage in the rest") {
  BlockBytes blob;
  REQUIRE(blob.write(0, "0123456789"));
  blob.bytes[9] = 'x';
  CHECK(failed_with(blob.write(0, "new"), EBADMSG));
}

}  // namespace
}  // namespace cistern::fs
