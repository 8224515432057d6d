#include "tools/cistern/bench/latency.hpp"

#include <random>

#include "transport/base/time.hpp"

namespace cistern::cli::bench {
namespace {

Result<Timings> repeat(Limits limits, const std::function<void(uint64_t)>& prepare,
                       const std::function<Result<>(uint64_t)>& timed) {
  std::vector<double> seconds;
  const Instant start = Clock::now();
  do {
    prepare(seconds.size());
    const Instant began = Clock::now();
    TRY(timed(seconds.size()));
    seconds.push_back(std::chrono::duration<double>(Clock::now() - began).count());
  } while (seconds.size() < limits.repeats && (Clock::now() - start) / 1.0s < limits.seconds);
  return summarise(std::move(seconds));
}

}  // namespace

Result<Timings> time_reads(Paths files, Limits limits) {
  std::mt19937_64 random(std::random_device{}());
  const auto prepare = [&](uint64_t turn) {
    if (turn % files.size() == 0) std::ranges::shuffle(files, random);
    evict(files[turn % files.size()]);
  };
  return repeat(limits, prepare,
                [&](uint64_t turn) { return read_file(files[turn % files.size()], [](size_t) {}); });
}

Result<Timings> time_checkpoints(const Workspace& workspace, uint64_t bytes, bool sync, Limits limits) {
  const auto rotate = [&](uint64_t turn) {
    std::error_code ignored;
    if (turn >= 2) std::filesystem::remove(workspace.own_file(turn - 2), ignored);
  };
  return repeat(limits, rotate,
                [&](uint64_t turn) { return write_file(workspace.own_file(turn), bytes, sync); });
}

}  // namespace cistern::cli::bench
