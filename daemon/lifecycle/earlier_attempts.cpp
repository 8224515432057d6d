#include "daemon/lifecycle/earlier_attempts.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <ranges>

#include "daemon/cache/cache_choice.hpp"
#include "daemon/cache/manifest_cache.hpp"
#include "daemon/cache/scratch.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "transport/async/thread_pool.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

constexpr Duration kLongestPoll = 500ms;

// This node's daemon has the port.
std::string without_port(const std::string& listen) {
  const bool has_port = listen.contains("]:") || std::ranges::count(listen, ':') == 1;
  return has_port ? listen.substr(0, listen.rfind(':')) : listen;
}

// Blocks. Returns what it has printed.
std::string run_recovery_of(const filesystem::path& folder, const std::string& listen) {
  std::vector<std::string> words{"cisternd", std::string(kRecoverArgument), "--unattended",
                                 "--cache=" + folder.native()};
  if (!listen.empty()) words.push_back("--listen=" + without_port(listen));
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const UniqueFd output(::memfd_create("cistern-recovery", MFD_CLOEXEC));
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO})
    ::posix_spawn_file_actions_adddup2(&actions, output.get(), standard);
  pid_t child = 0;
  const int error = ::posix_spawn(&child, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return "can't start a recovery: " + describe_errno(error);
  int ending = 0;
  while (::waitpid(child, &ending, 0) < 0 && errno == EINTR) continue;
  std::string said(size_t{64} << 10U, '\0');
  said.resize(output.read_at(said, 0).value_or(0));
  while (said.ends_with('\n')) said.pop_back();
  std::error_code ignored;
  if (ending == 0) filesystem::remove_all(folder, ignored);
  return ending != 0 && said.empty() ? "the recovery of " + printable(folder.native()) + " has died" : said;
}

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
  const bool is_wanted = !options_.earlier_jobs.empty() && !node_.cluster.members_have_changed();
  const bool leads = node_.cluster.self() == Rank{0};
  for (const std::string& job : std::views::reverse(options_.earlier_jobs)) {
    if (!is_wanted || !leads || cancelled) break;
    if (auto remark = co_await recover_attempt(job)) remarks.push_back(std::move(*remark));
  }
  const AwaitAttempts request;
  for (bool waits = is_wanted && !leads; waits && !cancelled;) {
    const auto state = co_await node_.cluster.call_with_retry<AttemptState>(Rank{0}, request);
    waits = state && !state->is_done();
  }
  is_done_ = true;
  changed_.notify_all();
  co_return remarks;
}

Task<std::optional<std::string>> EarlierAttempts::recover_attempt(std::string job) {
  const filesystem::path directory = environment_.job_directory.parent_path() / job;
  BlockingPool& pool = *node_.pools.drain;
  const auto last = co_await pool.run([&] { return JobDirectory::inspect(directory); });
  if (!last || last->members().empty()) co_return std::nullopt;

  RecoverAttempt request;
  request.set_job(job);
  request.set_only_survey(true);
  const AttemptState survey = co_await ask_hosts(request);
  if (survey.has_journal()) {
    request.clear_only_survey();
    const AttemptState recovered = co_await ask_hosts(request);
    co_return recovered.account().empty()
        ? std::nullopt
        : std::optional(fmt::format("from the caches of the earlier attempt {}: {}", printable(job),
                                    recovered.account()));
  }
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
    if (!state) co_return;
    all.set_has_journal(all.has_journal() || state->has_journal());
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
  const auto find = [this, job = request.job()] {
    return caches_left_by(job, environment_, options_.scratch);
  };
  if (request.only_survey()) {
    AttemptState survey;
    survey.set_is_done(true);
    survey.set_has_journal(
        co_await node_.pools.disk->run([&] { return std::ranges::any_of(find(), has_journal_of_its_job); }));
    co_return survey;
  }
  const auto [known, is_new] = states_.try_emplace(request.job());
  AttemptState& state = known->second;
  if (is_new) {
    node_.loop.spawn([this, &state, find]() -> Task<> {
      auto folders = co_await node_.pools.disk->run(find);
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
