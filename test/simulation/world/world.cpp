#include "test/simulation/world/world.hpp"

#include <sodium.h>
#include <spdlog/spdlog.h>

#include "test/simulation/fakes/local_disk.hpp"

namespace cistern::simulation {
namespace {

constexpr Instant kStart(1'700'000'000s);
constexpr Duration kLongestRun = 20min;

Dice* current_dice = nullptr;

// Ids, names and secrets come from libsodium.
void make_randomness_repeatable() {
  static randombytes_implementation from_dice{
      .implementation_name = [] { return "dice"; },
      .random = [] { return static_cast<uint32_t>(current_dice->roll()); },
      .buf =
          [](void* bytes, size_t size) {
            std::generate_n(static_cast<char*>(bytes), size,
                            [] { return static_cast<char>(current_dice->roll()); });
          }};
  static const bool installed = [] {
    Dice for_start(0);
    current_dice = &for_start;
    return ::randombytes_set_implementation(&from_dice) == 0 && !random_bytes(1).empty();
  }();
  if (!installed) std::abort();
}

Instant begin_time(Dice& dice) {
  make_randomness_repeatable();
  current_dice = &dice;
  return kStart;
}

Picture fill(MemoryStore& store) {
  for (int index = 0; index < 6; ++index)
    store.put(fmt::format("data/{}/sample", index), fmt::format("sample {}", index));
  for (int shard = 0; shard < Oracle::kShards; ++shard)
    store.put(fmt::format("ck/0/shard{}", shard), fmt::format("ck/0/shard{}$", shard));
  store.put("ck/0/done", "done");
  store.put("ck/latest", "ck/0/");
  store.put("work/a", "there before the job");
  return store.picture();
}

}  // namespace

World::World(uint64_t seed, std::filesystem::path scratch, std::optional<uint32_t> crowd)
    : dice(seed),
      time(begin_time(dice)),
      folder(std::move(scratch)),
      is_crowd(crowd.has_value()),
      nodes(crowd.value_or(dice.pick(std::array{1U, 2U, 2U, 3U, 3U, 3U, 4U, 4U}))),
      cramped(dice.one_in(5) && !crowd),
      store(dice.one_in(2)),
      oracle(fill(store)),
      audit([this](const std::string&) { return oracle.audit(store.picture(), may_have_lost); }),
      network(dice) {
  time.present += 1h;
  // So that few nodes have relays, and a short job is pruned.
  if (!crowd)
    tuning = {.lease_fan_out = 1 + dice.below(3), .longest_pruning_delay = dice.one_in(4) ? 60s : 2s};
  std::filesystem::create_directories(folder);
  for (uint32_t rank = 0; rank < nodes; ++rank) machines.emplace_back(*this, rank);
}

World::~World() {
  machines.clear();
  loop.abandon();

  forget_syncs();
  std::filesystem::remove_all(folder);
}

Result<> World::run(std::function<Task<>()> story) {
  bool ended = false;
  loop.spawn([&]() -> Task<> {
    co_await story();
    ended = true;
  });
  for (const Instant deadline = time.present + kLongestRun; verdict && !ended;) {
    // Each may give the others something to do, which then waits a moment.
    speak_as("story");
    Instant next = loop.run_due();
    std::ignore = network.deliver();
    for (Machine& one : machines) next = std::min(next, one.run());
    speak_as("story");
    next = std::min({next, loop.run_due(), network.deliver()});
    for (Machine& one : machines) next = std::min(next, one.is_woken() ? time.present : next);
    // Each step visits every node.
    time.present = std::max(next, time.present + (is_crowd ? 100us : 1us));
    if (!ended && time.present > deadline) check(fail(ETIMEDOUT, "the job hangs"));
  }
  return verdict;
}

Task<> World::end_job() {
  size_t left = 0;
  for (Machine& one : machines) {
    loop.spawn([&, leaver = &one]() -> Task<> {
      co_await loop.sleep(dice.between(0ms, dice.one_in(2) ? 10ms : 1s));
      const Outcome outcome = co_await leaver->leave(kNoDeadline);
      if (outcome.status != kDone) check(fail(EIO, "rank {} can't leave: {}", leaver->rank, outcome.message));
      ++left;
    });
  }
  while (left < nodes) co_await loop.sleep(100ms);
}

Result<> World::check_for_hidden_files() const {
  for (const auto& [path, bytes] : store.picture(true)) {
    if (path.contains(".cistern-")) return fail(EIO, "the job has left {} on the store", path);
  }
  return {};
}

void World::check(const Result<>& result) {
  if (verdict && !result) verdict = result;
}

void World::note_epoch(const Epoch& adopted) {
  if (adopted.number() > epoch.number() || adopted.job() != epoch.job()) epoch = adopted;
}

void World::note_change(const Member& by, std::string_view call, const std::string& name) {
  ++changes;
  ++changes_by_call[std::string(call)];
  // Not hidden names, which have the scratch folder's in them.
  fingerprint = stable_hash({fingerprint, by.rank(), static_cast<uint64_t>(file_time_now())},
                            is_hidden(name) ? call : name);
  const Member* const member = find_member(epoch, Rank{by.rank()});
  if (member == nullptr || !same_process(*member, by))
    check(fail(EIO, "rank {} has changed the store after it was excluded", by.rank()));
  check(audit(name));
}

void World::speak_as(std::string_view speaker) const {
  if (spdlog::should_log(spdlog::level::info))
    spdlog::set_pattern(fmt::format("{:9.4f} {:<7} %v", (time.present - kStart - 1h) / 1.0s, speaker));
}

// The dataset is never out of reach, and other files only while all that hold them are.
bool World::may_fail_reads(const Machine& reader, const std::string& path) {
  if (store_failures > 0 || !reader.is_well()) return true;
  // Two that have lost each other go through the sequencer.
  const bool is_sequencer_cut = std::ranges::any_of(network.cut, [&](const auto& link) {
    return link.first == epoch.sequencer() || link.second == epoch.sequencer();
  });
  return !path.starts_with("data/") &&
         (!epoch.lost().empty() || is_sequencer_cut || !std::ranges::all_of(machines, &Machine::is_well));
}

Machine* World::sequencer() {
  Machine& named = machine(epoch.sequencer());
  const bool is_current = named.is_well() && named.node().cluster.epoch().number() == epoch.number();
  return is_current && named.node().sequencer.current() != nullptr ? &named : nullptr;
}

}  // namespace cistern::simulation
