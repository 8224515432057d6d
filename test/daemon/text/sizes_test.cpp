#include "daemon/text/sizes.hpp"

#include "test/catch.hpp"

namespace cistern::daemon {
namespace {

TEST_CASE("sizes are read as people type them") {
  CHECK(parse_size("500M").value() == 500U << 20U);
  CHECK(parse_size("1.5TiB").value() == uint64_t{3} << 39U);
  CHECK(parse_size("2 gb").value() == 2'000'000'000);
  CHECK(parse_size(" 64Mi\r\n").value() == 64U << 20U);
  CHECK(parse_size("4096").value() == 4096);
  CHECK(format_size(1536) == "1.5 KiB");
}

TEST_CASE("what is no size is refused, not guessed") {
  for (const char* text :
       {"", "G", "-1G", "1,5G", "1.2.3G", "10 bananas", "1e3", "inf", "nan", "200MB/s", "99999P"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_size(text));
  }
}

}  // namespace
}  // namespace cistern::daemon
