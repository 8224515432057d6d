#include "test/catch.hpp"
#include "tools/cistern/bench/shape.hpp"
#include "tools/cistern/bench/timings.hpp"

namespace cistern::cli::bench {
namespace {

TEST_CASE("timings have their mean, their standard deviation, and the least that 99% do not exceed") {
  std::vector<double> seconds;
  for (int value = 200; value > 0; --value) seconds.push_back(value);
  const Timings timings = summarise(seconds);
  CHECK(timings.count == 200);
  CHECK(timings.mean == 100.5);
  CHECK(std::abs(timings.spread - 57.879) < 0.001);
  CHECK(timings.p99 == 198);
  CHECK(summarise({3}).spread == 0);
  CHECK(summarise({3, 5}).p99 == 5);
}

TEST_CASE(
    "a shape that is fitted to little space needs the same bandwidth, and has work for all its readers") {
  for (const Shape& shape : kShapes) {
    for (uint64_t bytes = 16 << 20U; bytes < uint64_t{1} << 40U; bytes *= 3) {
      const Shape fitted = shape.fitted_to(bytes);
      CHECK(std::abs(fitted.needed_bytes_per_second() / shape.needed_bytes_per_second() - 1) < 1e-9);
      CHECK(bytes / fitted.file_bytes() >= shape.readers);
      CHECK(bytes / fitted.file_bytes() * shape.samples_per_file / shape.batch >= 45);
    }
    CHECK(shape.fitted_to(uint64_t{1} << 40U).sample_bytes == shape.sample_bytes);
  }
}

}  // namespace
}  // namespace cistern::cli::bench
