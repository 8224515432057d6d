#include "test/simulation/world/machine.hpp"

#include <spdlog/spdlog.h>

#include "test/simulation/fakes/inline_pool.hpp"
#include "test/simulation/fakes/local_disk.hpp"
#include "test/simulation/world/world.hpp"

namespace cistern::simulation {
namespace {

Duration cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1s + time.tv_nsec * 1ns;
}

}  // namespace

Machine::Machine(World& world, uint32_t own_rank)
    : rank(own_rank), world_(world), cache_(world.folder / fmt::format("cache{}", rank)) {
  options_.nodes = world.nodes;
  options_.rank = rank;
  options_.job_dir = world.folder / "job";
  if (!world.is_crowd) options_.peer_timeout_seconds = World::kPeerTimeout / 1s;
}

Machine::~Machine() = default;

Result<> Machine::start() {
  world_.network.dark.erase(rank);
  if (world_.is_crowd) world_.databases.begin_file_system();
  LET(CacheDirectory cache, CacheDirectory::open(cache_, uint64_t{256} << 20U));
  TRY(cache.make_lasting());
  Member self;
  self.set_host(fmt::format("host{}", rank));
  self.set_boot(boot_);
  daemon_ = std::make_unique<Daemon>(NodeEnvironment{"/mount", "/store", world_.store.connect(*this),
                                                     std::move(cache), options_.job_dir, self});
  Daemon& daemon = *daemon_;
  TRY(attach_cache(daemon.environment, options_));

  const Platform platform{
      .listen =
          [&](Alerts&, const Secret&) {
            return world_.network.attach(rank, daemon.loop, [this] { due_ = {}; });
          },
      .make_pool = [&](size_t) { return std::make_unique<InlinePool>(daemon.loop, world_.dice); },
      .survey_tiers = [](Tiers&) {},
      .tuning = world_.tuning};
  LET(daemon.node,
      Node::assemble(daemon.loop, daemon.buffers, daemon.kernel, options_, daemon.environment, platform));
  daemon.node->cluster.on_epoch([this](const Epoch&) { world_.note_epoch(node().cluster.epoch()); });
  LocalDisk& local_disk = daemon.node->cache.local_disk;
  // A crowd needs every descriptor.
  if (world_.is_crowd) local_disk.hold_in_reserve(0);
  if (world_.cramped &&
      !local_disk.reserve(local_disk.capacity() - local_disk.used() - 24 * 1024, EvictionClass::kUndrained))
    return fail(ENOSPC);
  daemon.session.emplace(*daemon.node, daemon.environment);
  daemon.loop.spawn([this, &daemon]() -> Task<> {
    const auto joined = co_await daemon.session->join(options_.meet_timeout(), never_);
    daemon.joined = joined.has_value();
    if (!joined) spdlog::info("can't join: {}", joined.error().text());
    if (!joined) end(End::kKilled, 100ms);
  });
  due_ = {};
  return {};
}

Instant Machine::run() {
  if (spdlog::should_log(spdlog::level::info)) world_.speak_as(fmt::format("rank {}", rank));
  // As its user would, whose calls all fail.
  if (is_up() && !node().peers.membership.can_rejoin()) end(End::kKilled, 100ms);
  if (ending_) bury();
  if (!daemon_ && Clock::now() >= restart_at_) world_.check(start());
  if (!daemon_) return restart_at_;
  if (Clock::now() < stopped_until_) return stopped_until_;
  if (Clock::now() >= due_) {
    const Duration began = cpu_time();
    due_ = daemon_->loop.run_due();
    busy += cpu_time() - began;
  }
  return ending_ ? Clock::now() : due_;
}

void Machine::end(End how, Duration pause) {
  if (ending_) return;
  spdlog::info("rank {} ends: {}", rank,
               std::array{"killed", "power cut", "wiped"}.at(std::to_underlying(how)));
  ending_ = how;
  restart_at_ = Clock::now() + pause;
  if (daemon_) daemon_->loop.stop();
}

void Machine::bury() {
  const End how = *std::exchange(ending_, std::nullopt);
  const bool has_left = daemon_ && daemon_->session->has_left();
  if (how != End::kKilled) world_.network.dark.insert(rank);
  if (daemon_) daemon_->node.reset();
  if (has_left) daemon_->environment.cache.clear();
  daemon_.reset();
  ++lives_;
  leaving_ = false;
  stopped_until_ = {};
  changes_left_ = 0;
  world_.changed.notify_all();
  if (how == End::kKilled) return;
  ++boot_;
  world_.store.crash(*this);
  world_.oracle.allow_relapse();
  if (how == End::kPowerCut) cut_power(cache_, world_.dice);
  if (how == End::kWiped) std::filesystem::remove_all(cache_);
}

void Machine::cancel_faults() {
  changes_left_ = 0;
  stopped_until_ = {};
  restart_at_ = std::min(restart_at_, Clock::now());
}

Async<> Machine::perform(std::function<Async<>(Node&)> work) {
  if (!is_up()) co_return fail(ECONNABORTED);
  const uint64_t life = lives_;
  std::optional<Result<>> outcome;
  daemon_->loop.spawn([&]() -> Task<> {
    outcome = co_await work(node());
    world_.changed.notify_all();
  });
  due_ = {};
  while (!outcome && life == lives_) co_await world_.changed.wait();
  co_return outcome.value_or(fail(ECONNABORTED));
}

Task<Outcome> Machine::drain(JobSession::Scope scope) {
  Outcome outcome{kFailed, "the daemon has ended"};
  std::ignore = co_await perform([&](Node&) -> Async<> {
    const JobSession::Progress keep_waiting = [](const DrainStatus&) { return true; };
    outcome = co_await daemon_->session->drain(scope, keep_waiting);
    co_return Result<>{};
  });
  co_return outcome;
}

Task<Outcome> Machine::leave(Duration pause) {
  leaving_ = true;
  Outcome outcome = co_await drain(JobSession::Scope::kOwn);
  leaving_ = outcome.status == kDone && is_up();
  if (outcome.status != kDone) co_return outcome;
  outcome = {kFailed, "the daemon has ended"};
  std::ignore = co_await perform([&](Node& leaver) -> Async<> {
    outcome = co_await daemon_->session->leave();
    co_await leaver.peers.transport->close();
    end(End::kKilled, pause);
    co_return Result<>{};
  });
  co_return outcome;
}

Result<> Machine::before(MemoryStore::Effect effect) {
  const bool may_fail = effect == MemoryStore::Effect::kChange || !world_.fails_only_changes;
  if (ending_ || (may_fail && world_.dice.one_in(world_.store_failures))) return fail(EIO);
  if (effect == MemoryStore::Effect::kChange && Clock::now() < world_.store_full_until) return fail(ENOSPC);
  return {};
}

Result<> Machine::after(std::string_view call, const std::string& name) {
  spdlog::debug("store: {} {}", call, name);
  world_.note_change(daemon_->environment.self, call, name);
  if (changes_left_ == 1) end(End::kKilled, world_.dice.between(1ms, 2 * World::kPeerTimeout));
  if (changes_left_ > 0) --changes_left_;
  if (ending_ || world_.dice.one_in(world_.store_failures)) return fail(EIO);
  return {};
}

}  // namespace cistern::simulation
