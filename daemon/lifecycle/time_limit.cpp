#include "daemon/lifecycle/time_limit.hpp"

#include "daemon/text/times.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace {

// Until an upload has shown better.
constexpr double kAssumedBytesPerSecond = 100e6;
constexpr std::chrono::duration<double> kMargin = BurstCutter::kPauseInNewDirectory + 5s;
// After that, the limit has been raised.
constexpr double kLongestOverrunInSeconds = 600;

// Slurm before 23.02 does not put it in the environment. Blocks.
std::optional<double> ask_slurm_for_end(uint64_t job) {
  // It inherits the daemon's blocked SIGTERM.
  const std::string command =
      fmt::format("timeout -s KILL 10 squeue --noheader --jobs={} --format='%A %L' 2>/dev/null", job);
  // NOLINTNEXTLINE(bugprone-command-processor): it holds nothing but a number.
  const std::unique_ptr<FILE, int (*)(FILE*)> output(::popen(command.c_str(), "re"), ::pclose);
  // For the first element of an array, it lists all.
  for (std::array<char, 256> line{};
       output && std::fgets(line.data(), line.size(), output.get()) != nullptr;) {
    const auto words = split(line.data(), " \n");
    if (words.size() != 2 || to_number(words[0]) != job) continue;
    if (const auto left = parse_duration(words[1])) return seconds_now() + *left;
  }
  return std::nullopt;
}

double seconds_to_drain(const DrainStatus& state) {
  if (!state.has_seconds_left()) return static_cast<double>(state.bytes_to_upload()) / kAssumedBytesPerSecond;
  return std::max(state.seconds_left(), state.seconds_for_a_burst());
}

}  // namespace

Task<> watch_time_limit(Node& node, const Launch& launch) {
  while (!node.cluster.is_sequencer()) co_await node.cluster.epoch_changed().wait();
  std::optional<double> end = launch.ends_at;
  if (!end && launch.slurm_job)
    end = co_await node.pools.read->run([&] { return ask_slurm_for_end(*launch.slurm_job); });
  while (end && seconds_now() < *end + kLongestOverrunInSeconds) {
    const double spare =
        *end - seconds_now() - 2 * seconds_to_drain(node.sequencer.outlook()) - kMargin.count();
    if (spare <= 0 && node.cluster.is_sequencer()) co_await node.writes.preemption.declare(60s);
    co_await node.loop.sleep(spare > 600 ? 5s : 500ms);
  }
}

}  // namespace cistern::daemon
