#include "daemon/text/times.hpp"

#include <map>

#include "test/catch.hpp"

namespace cistern::daemon {

TEST_CASE("times are read as people and Slurm write them") {
  const std::map<std::string, double> written{{"90", 90},    {"15m", 900},      {" 1.5 H", 5400},
                                              {"4:05", 245}, {"1:00:00", 3600}, {"2-00:00:01", 172'801}};
  for (const auto& [text, seconds] : written) CHECK(parse_duration(text).value() == seconds);
  for (const char* text : {"", "-5", "UNLIMITED", "1::2", "1-2:3", "1:2:3:4", "nan", "5 weeks", "400d"})
    CHECK_FALSE(parse_duration(text));
}

}  // namespace cistern::daemon
