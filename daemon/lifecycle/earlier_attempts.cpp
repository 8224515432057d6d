#include "daemon/lifecycle/earlier_attempts.hpp"

#include <algorithm>

#include "daemon/cache/cache_choice.hpp"
#include "daemon/cache/manifest_cache.hpp"
#include "daemon/cache/scratch.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/lifecycle/recovery_process.hpp"
#include "transport/async/thread_pool.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

constexpr Duration kLongestPoll = 500ms;

bool has_journal_of_its_job(const filesystem::path& folder) {
  const auto cache = CacheDirectory::open(folder, kSmallestCache);
  const auto left = cache ? find_previous_run(*cache).value_or(std::nullopt) : std::nullopt;
  return left && left->journal_epoch && left->epoch && holds_journal(*left->epoch, left->cache_owner.rank());
}

}  // namespace

EarlierAttempts::EarlierAttempts(Node& node, const NodeEnvironment& environment, const MountOptions& options)
    : node_(node), environment_(environment), options_(options), changed_(node.loop) {
  node.peers.rpc.serve(this, &EarlierAttempts::on_recover);
  node.peers.rpc.serve(this, &EarlierAttempts::on_await);
}

Task<std::vector<std::string>> EarlierAttempts::recover(const bool& cancelled) {
  std::vector<std::string> remarks;
  const bool is_wanted = options_.may_be_requeued && !node_.cluster.members_have_changed();
  const bool leads = node_.cluster.self() == Rank{0};
  if (is_wanted && leads) remarks = co_await lead(cancelled);
  const AwaitAttempts request;
  for (bool waits = is_wanted && !leads; waits && !cancelled;) {
    const auto state = co_await node_.cluster.call_with_retry<AttemptState>(Rank{0}, request);
    waits = state && !state->is_done();
  }
  is_done_ = true;
  changed_.notify_all();
  co_return remarks;
}

Task<std::vector<std::string>> EarlierAttempts::lead(const bool& cancelled) {
  const AttemptState survey = co_await ask_hosts(RecoverAttempt());
  std::vector<std::string> jobs(options_.earlier_jobs.rbegin(), options_.earlier_jobs.rend());
  for (const std::string& job : survey.jobs()) {
    if (std::ranges::count(jobs, job) == 0) jobs.push_back(job);
  }
  std::vector<std::string> remarks;
  for (const std::string& job : jobs) {
    if (cancelled) break;
    // The manifest would make a silent host's cache obsolete.
    const bool may_have_cache = survey.is_partial() || std::ranges::count(survey.jobs(), job) > 0;
    auto recovering = may_have_cache ? recover_from_caches(job) : recover_from_manifest(job);
    if (auto remark = co_await std::move(recovering)) remarks.push_back(std::move(*remark));
  }
  co_return remarks;
}

Task<std::optional<std::string>> EarlierAttempts::recover_from_caches(std::string job) {
  RecoverAttempt request;
  request.set_job(job);
  const AttemptState recovered = co_await ask_hosts(request);
  if (recovered.account().empty()) co_return std::nullopt;
  co_return fmt::format("from the caches of the earlier attempt {}: {}", printable(job), recovered.account());
}

Task<std::optional<std::string>> EarlierAttempts::recover_from_manifest(std::string job) {
  const filesystem::path directory = environment_.job_directory.parent_path() / job;
  BlockingPool& pool = *node_.pools.drain;
  const auto last = co_await pool.run([&] { return JobDirectory::inspect(directory); });
  if (!last || last->members().empty()) co_return std::nullopt;
  const auto folder = co_await pool.run([&]() -> Result<filesystem::path> {
    LET(const filesystem::path scratch,
        find_local_scratch(options_.scratch, {environment_.backing_path, environment_.mount_point}));
    LET(const auto own, environment_.cache.cache_owner());
    filesystem::path made = scratch / key_of(directory.native());
    TRY(build_cache_from_manifest(made, directory, own.value_or(CacheOwner())));
    return made;
  });
  // The job's note then says what it had not drained.
  if (failed_with(folder, ENOENT)) co_return std::nullopt;
  if (!folder)
    co_return fmt::format("can't recover the earlier attempt {}: {}", printable(job), folder.error().text());
  const std::vector folders{*folder};
  const std::string said = co_await recover_caches(folders);
  co_return fmt::format(
      "from what the earlier attempt {} had uploaded: {}; whatever else was on its nodes is gone",
      printable(job), said);
}

Task<AttemptState> EarlierAttempts::ask_hosts(RecoverAttempt request) {
  std::set<std::string> hosts;
  std::vector<Rank> ranks;
  for (const Member& member : node_.cluster.epoch().members()) {
    if (hosts.insert(member.host()).second) ranks.emplace_back(Rank{member.rank()});
  }
  AttemptState all;
  co_await node_.cluster.on_each(ranks, [&](Rank rank) -> Task<> {
    Result<AttemptState> state;
    while (state && !state->is_done())
      state = co_await node_.cluster.call_with_retry<AttemptState>(rank, request);
    if (!state) co_return all.set_is_partial(true);
    all.mutable_jobs()->MergeFrom(state->jobs());
    if (state->account().size() > all.account().size()) all.set_account(state->account());
  });
  co_return all;
}

// All at once, since each may have data that another's journal needs. The sequencer's says most.
Task<std::string> EarlierAttempts::recover_caches(std::vector<filesystem::path> folders) {
  std::string longest;
  const auto pool = std::make_unique<ThreadPool>(node_.loop, std::max<size_t>(1, folders.size()));
  std::ignore = co_await for_each_concurrently(
      node_.loop, folders.size(), folders.size(), [&](size_t index) -> Async<> {
        std::string said =
            co_await pool->run([&] { return run_recovery_of(folders[index], options_.listen); });
        if (said.size() > longest.size()) longest = std::move(said);
        co_return Result<>{};
      });
  co_return longest;
}

Async<AttemptState> EarlierAttempts::on_recover(const RecoverAttempt& request) {
  const auto find = [this] { return caches_of_earlier_attempts(environment_, options_); };
  if (request.job().empty()) {
    AttemptState survey;
    survey.set_is_done(true);
    co_await node_.pools.disk->run([&] {
      for (const auto& [job, folder] : find()) {
        if (has_journal_of_its_job(folder)) survey.add_jobs(job);
      }
    });
    co_return survey;
  }
  const auto [known, is_new] = states_.try_emplace(request.job());
  AttemptState& state = known->second;
  if (is_new) {
    node_.loop.spawn([this, &state, find, job = request.job()]() -> Task<> {
      std::vector<filesystem::path> folders;
      for (const auto& [owner, folder] : co_await node_.pools.disk->run(find)) {
        if (owner == job) folders.push_back(folder);
      }
      state.set_account(co_await recover_caches(std::move(folders)));
      state.set_is_done(true);
      changed_.notify_all();
    });
  }
  co_await changed_.wait_until([&] { return state.is_done(); }, kLongestPoll);
  co_return state;
}

Async<AttemptState> EarlierAttempts::on_await(const AwaitAttempts& /*request*/) {
  AttemptState state;
  state.set_is_done(co_await changed_.wait_until([this] { return is_done_; }, kLongestPoll));
  co_return state;
}

}  // namespace cistern::daemon
