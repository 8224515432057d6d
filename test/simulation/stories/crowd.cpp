#include "test/simulation/stories/crowd.hpp"

#include "test/simulation/world/calls.hpp"

namespace cistern::simulation {
namespace {

constexpr uint32_t kShardsOfEach = 8;
constexpr uint32_t kSamplesOfEach = 8;
constexpr double kMostTimesTheMedian = 10;

// Each node's lie in many folders.
std::string sample_path(uint32_t number) {
  return fmt::format("samples/{}/{}", stable_hash({number}) % 100, number);
}

std::string flat_path(uint32_t number) { return fmt::format("flat/{}", number); }

Result<> as_result(const Outcome& outcome) {
  return outcome.status == kDone ? Result<>{} : fail(EIO, "{}", outcome.message);
}

}  // namespace

Crowd::Crowd(World& world) : world_(world) {
  for (uint32_t number = 0; number < world.nodes * kSamplesOfEach; ++number) {
    for (const std::string& path : {sample_path(number), flat_path(number)}) world.store.put(path, path);
  }
  world.store.put("weights", "weights");
  world.audit = [this](const std::string& changed) { return audit(changed); };
}

Result<> Crowd::audit(const std::string& changed) const {
  if (changed != "saved" && changed != "done") return {};
  const Picture shown = world_.store.picture();
  const auto is_shard = [](const auto& file) {
    return file.first.starts_with("saved/shard") && file.first == file.second;
  };
  if (shown.contains("saved/done") &&
      std::ranges::count_if(shown, is_shard) != int64_t{world_.nodes} * kShardsOfEach)
    return fail(EIO, "saved/done marks a torn checkpoint");
  return {};
}

Task<double> Crowd::measure(std::string_view phase, std::function<Task<>()> work) {
  world_.network.traffic.clear();
  for (Machine& machine : world_.machines) machine.busy = {};
  const Instant began = Clock::now();
  co_await work();

  // Ranks 0 and 1 hold the journal.
  std::vector<uint64_t> requests;
  Duration longest{};
  for (uint32_t rank = 2; rank < world_.nodes; ++rank) {
    requests.push_back(world_.network.traffic[rank].requests);
    longest = std::max(longest, world_.machine(rank).busy);
  }
  std::ranges::sort(requests);
  const uint64_t median = requests[requests.size() / 2];

  const Network::Traffic sequencers = world_.network.traffic[0];
  fmt::print("{:<12} {:>9.1f} {:>8} {:>8} {:>7.2f} {:>11} {:>10} {:>8.1f} {:>7.2f}\n", phase,
             (Clock::now() - began) / 1.0s, median, requests.back(), longest / 1.0s,
             world_.network.traffic[1].requests, sequencers.requests,
             static_cast<double>(sequencers.bytes) / 1e6, world_.machine(0).busy / 1.0s);
  std::fflush(stdout);
  co_return static_cast<double>(requests.back()) / static_cast<double>(std::max<uint64_t>(median, 1));
}

Task<> Crowd::measure_shared(std::string_view phase, std::function<Task<>()> work) {
  const double times = co_await measure(phase, std::move(work));
  if (times <= kMostTimesTheMedian) co_return;
  const auto& traffic = world_.network.traffic;
  const auto busiest = std::ranges::max_element(traffic.upper_bound(1), traffic.end(), {},
                                                [](const auto& item) { return item.second.requests; });
  std::string counts;
  for (const auto& [method, count] : busiest->second.by_method)
    counts += fmt::format(" {} of method {};", count, raw(method));
  world_.check(fail(EIO, "{}: rank {} has {:.1f} times the median's requests:{}", phase, busiest->first,
                    times, counts));
}

Task<> Crowd::on_all(std::function<Async<>(Machine&)> work) {
  world_.check(co_await for_each_concurrently(world_.loop, world_.nodes, world_.nodes,
                                              [&](size_t rank) { return work(world_.machine(rank)); }));
}

Task<> Crowd::await_members(uint32_t count) {
  const auto is_settled = [](const Machine& machine) { return machine.is_well(); };
  while (std::cmp_not_equal(world_.epoch.members_size(), count) ||
         std::ranges::count_if(world_.machines, is_settled) != count || world_.sequencer() == nullptr)
    co_await world_.loop.sleep(50ms);
}

Task<> Crowd::read(std::string (*path_of)(uint32_t number), uint32_t files) {
  co_await on_all([this, path_of, files](Machine& machine) {
    return machine.perform([this, path_of, files, &machine](Node& node) -> Async<> {
      for (uint32_t index = 0; index < files; ++index) {
        const std::string path = path_of(index * world_.nodes + machine.rank);
        CO_LET(const std::string bytes, co_await read_file(node, path));
        if (bytes != path) co_return fail(EIO, "{} has the wrong bytes", path);
      }
      co_return Result<>{};
    });
  });
}

Task<> Crowd::save() {
  Machine& first = world_.machine(0);
  world_.check(co_await first.perform([](Node& node) { return make_directory(node, "saved"); }));
  co_await on_all([](Machine& machine) {
    return machine.perform([&machine](Node& node) -> Async<> {
      for (uint32_t index = 0; index < kShardsOfEach; ++index) {
        const std::string path = fmt::format("saved/shard{}-{}", machine.rank, index);
        const FileWrite shard{.path = path, .bytes = path, .closing = [] {}};
        CO_TRY(co_await write_file(node, shard));
      }
      co_return Result<>{};
    });
  });
  const FileWrite marker{.path = "saved/done", .bytes = "done", .closing = [] {}};
  world_.check(co_await first.perform([&](Node& node) { return write_file(node, marker); }));
}

Task<> Crowd::drain() {
  co_await on_all([](Machine& machine) -> Async<> {
    co_return as_result(co_await machine.drain(JobSession::Scope::kWholeJob));
  });
  if (!world_.store.picture().contains("saved/done")) world_.check(fail(EIO, "the marker has not drained"));
  world_.check(audit("done"));
}

// Tasks end within seconds of each other, and leave something to drain.
Task<> Crowd::leave() {
  co_await on_all([this](Machine& machine) -> Async<> {
    if (!machine.is_up()) co_return Result<>{};
    co_await world_.loop.sleep(world_.dice.between(0s, 5s));
    const FileWrite result{
        .path = fmt::format("saved/result{}", machine.rank), .bytes = "42", .closing = [] {}};
    CO_TRY(co_await machine.perform([&](Node& node) { return write_file(node, result); }));
    co_return as_result(co_await machine.leave(kNoDeadline));
  });
}

Task<> Crowd::tell() {
  fmt::print("{:<12} {:>9} {:>25} {:>11} {:>27}\n", fmt::format("{} nodes", world_.nodes), "simulated",
             "plain members' requests", "follower's", "the sequencer's");
  fmt::print("{:<12} {:>9} {:>8} {:>8} {:>7} {:>11} {:>10} {:>8} {:>7}\n", "", "seconds", "median", "most",
             "CPU s", "requests", "requests", "MB", "CPU s");
  co_await measure("meet", [this] { return await_members(world_.nodes); });
  co_await measure("idle", [this] { return world_.loop.sleep(10s); });
  co_await measure_shared("read", [this] { return read(sample_path, kSamplesOfEach); });
  co_await measure_shared("read flat", [this] { return read(flat_path, 3); });
  // A fourth file has each node fetch the whole folder, which takes too long to simulate for more.
  const std::function<Task<>()> fill = [this]() -> Task<> {
    co_await read(flat_path, kSamplesOfEach);
    co_await world_.loop.sleep(5s);
  };
  if (world_.nodes <= 128) co_await measure_shared("fill flat", fill);
  co_await measure("read weights",
                   [this] { return read([](uint32_t /*number*/) { return std::string("weights"); }, 1); });
  co_await measure_shared("checkpoint", [this] { return save(); });
  co_await measure("drain", [this] { return drain(); });
  co_await measure("lose a node", [this] {
    world_.machine(world_.nodes - 1).end(Machine::End::kWiped, kNoDeadline);
    return await_members(world_.nodes - 1);
  });
  co_await measure("leave", [this] { return leave(); });
}

}  // namespace cistern::simulation
