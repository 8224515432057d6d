#include <sys/prctl.h>

#include <csignal>
#include <set>

#include "daemon/host/default_caches.hpp"
#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/client/daemon_process.hpp"

namespace cistern::cli {
namespace {

pid_t start_recovery(const std::string& cache, const RecoverOptions& options) {
  std::vector<std::string> words{std::string(kRecoverArgument), "--cache=" + cache};
  if (options.list) words.emplace_back("--list");
  if (options.give_up) words.emplace_back("--give-up");
  if (options.room.make_room) words.emplace_back("--make-room");
  if (options.room.force) words.emplace_back("--force");
  if (!options.listen.empty()) words.push_back("--listen=" + options.listen);
  if (options.meet_timeout_seconds)
    words.push_back(fmt::format("--meet-timeout={}", *options.meet_timeout_seconds));

  const pid_t child = ::fork();
  if (child != 0) return child;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::_exit(conclude(become_daemon(words)));
}

int await_recovery(pid_t child) {
  if (const int status = child > 0 ? await_child(child) : INT_MAX; status <= kDataRemains) return status;
  return conclude({kDataRemains, "the daemon that was to recover a cache died; run the same command again"});
}

// Where several jobs have used a folder, those of them that are dead.
std::vector<std::string> with_partitions(const std::vector<std::string>& given) {
  std::vector<std::string> caches;
  for (const std::string& one : given) {
    std::error_code error;
    auto partitions =
        partitions_in(std::filesystem::exists(one, error) ? one : one.substr(0, one.rfind(':')));
    const bool is_shared = partitions.size() > 1;
    std::erase_if(partitions,
                  [](const auto& partition) { return !was_left_by_dead_daemon(main_cache_of(partition)); });
    if (is_shared) caches.insert(caches.end(), partitions.begin(), partitions.end());
    if (!is_shared || partitions.empty()) caches.push_back(one);
  }
  return caches;
}

// All at once, since each may have data that another's journal needs.
int recover_caches(RecoverOptions options) {
  // CISTERN_CACHE may give only a size.
  std::erase_if(options.caches, [](const std::string& cache) { return cache.starts_with(':'); });
  options.caches = with_partitions(options.caches);
  if (options.caches.empty()) {
    for (const auto& cache : find_dead_caches(options.scratch)) options.caches.push_back(cache);
  }
  if (options.caches.empty())
    fmt::print("no killed daemon has left a default cache of yours on {}\n", printable(host_name()));
  int status = kDone;
  std::vector<pid_t> children;
  std::set<std::filesystem::path> seen;
  for (const std::string& given : options.caches) {
    const std::string cache = main_cache_of(given);
    std::error_code error;
    const bool has_size = !std::filesystem::exists(cache, error);
    if (!seen.insert(resolve_mount_point(has_size ? cache.substr(0, cache.rfind(':')) : cache)).second)
      continue;
    const pid_t child = start_recovery(cache, options);
    if (options.list) status = std::max(status, await_recovery(child));
    if (!options.list) children.push_back(child);
  }
  for (const pid_t child : children) status = std::max(status, await_recovery(child));
  return status;
}

}  // namespace

Command add_recover(CLI::App& app) {
  const auto options = std::make_shared<RecoverOptions>();
  CLI::App* const parser = app.add_subcommand(
      "recover",
      "Drain what a dead daemon left, without mounting; for a dead job, run it on all nodes at once");
  parser->footer(
      "srun --nodelist=node[1-4] --ntasks-per-node=1 cistern recover\ncistern recover --list --cache "
      "/local/ssd");
  declare_recover_options(*parser, *options);
  return {parser, [=] { return recover_caches(*options); }};
}

}  // namespace cistern::cli
