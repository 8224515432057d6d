// Runs a whole cluster under faults, once for each seed. The same seed gives the same run.

#include <spdlog/spdlog.h>

#include <sys/resource.h>
#include <CLI/CLI.hpp>

#include "test/scratch_folder.hpp"
#include "test/simulation/stories/crowd.hpp"
#include "test/simulation/stories/shared_story.hpp"
#include "test/simulation/stories/story.hpp"
#include "transport/base/descriptor_budget.hpp"

namespace cistern::simulation {
namespace {

struct Run {
  Result<> verdict;
  uint64_t fingerprint = 0;
};

template <class Plot, class... Arguments>
Run run_story(uint64_t seed, const std::filesystem::path& scratch, std::map<std::string, uint64_t>& counts,
              Arguments... arguments) {
  auto world = std::make_unique<World>(seed, scratch / "world");
  Plot story(*world, arguments...);
  const auto verdict = world->run([&] { return story.tell(); });
  for (const auto& [what, count] : story.counts) counts[what] += count;
  Run run{verdict, world->fingerprint};
  world.reset();  // while the coroutines' story is still there
  return run;
}

int run_crowd(uint64_t seed, uint32_t nodes, const std::filesystem::path& scratch) {
  // Each node still has some open.
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  // So that none keeps a file open between calls.
  std::vector<DescriptorSlot> slots;
  while (DescriptorSlot slot = take_descriptor_slot()) slots.push_back(std::move(slot));
  auto world = std::make_unique<World>(seed, scratch / "world", nodes);
  Crowd crowd(*world);
  const auto verdict = world->run([&] { return crowd.tell(); });
  world.reset();
  if (!verdict) fmt::print("{}\n", verdict.error().text());
  return verdict ? 0 : 1;
}

}  // namespace
}  // namespace cistern::simulation

int main(int argc, char** argv) {
  using namespace cistern::simulation;
  uint64_t first = 1;
  uint64_t seeds = 1;
  bool verbose = false;
  bool sabotage = false;
  bool twice = false;
  bool shared = false;
  uint32_t crowd = 0;
  CLI::App app("Runs a whole cluster under faults, once for each seed.");
  app.add_option("--seed", first, "The first seed");
  app.add_option("--seeds", seeds, "How many");
  app.add_flag("--verbose", verbose, "Print the daemons' logs, the faults, and every change on the store");
  app.add_flag("--twice", twice, "Fail unless a second run of each seed does just the same");
  app.add_flag("--sabotage", sabotage, "Break the drain's order; fail unless every run notices");
  app.add_flag("--shared", shared,
               "Instead of faults: several programs at once, an outside writer and a quota")
      ->excludes("--sabotage");
  app.add_option("--crowd", crowd, "Instead, count what the phases of a job of this many nodes cost")
      ->check(CLI::Range(4, 4096));
  CLI11_PARSE(app, argc, argv);
  spdlog::set_level(verbose ? spdlog::level::debug : spdlog::level::off);

  // Far quicker there, and syncs are simulated anyway.
  if (std::filesystem::is_directory("/dev/shm")) ::setenv("TMPDIR", "/dev/shm", 1);
  const cistern::ScratchFolder scratch;
  if (crowd > 0) return run_crowd(first, crowd, scratch.path());
  std::map<std::string, uint64_t> counts;
  uint64_t failures = 0;
  const auto run_seed = [&](uint64_t seed) {
    return shared ? run_story<SharedStory>(seed, scratch.path(), counts)
                  : run_story<Story>(seed, scratch.path(), counts, sabotage);
  };
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    Run run = run_seed(seed);
    if (twice && run_seed(seed).fingerprint != run.fingerprint)
      run.verdict = cistern::fail(EIO, "a second run differs");
    const std::string text = run.verdict ? "all went well" : run.verdict.error().text();
    const bool passes =
        sabotage ? text.contains("torn") || text.contains("not whole") || text.contains("no prefix")
                 : run.verdict.has_value();
    if (!passes || sabotage) fmt::print("seed {}: {}\n", seed, text);
    std::fflush(stdout);
    failures += passes ? 0 : 1;
  }
  for (const auto& [what, count] : counts) fmt::print("{:>9} {}\n", count, what);
  fmt::print("{} of {} seeds failed{}\n", failures, seeds,
             failures > 0 ? "; replay one with --seed N --verbose" : "");
  return failures > 0 ? 1 : 0;
}
