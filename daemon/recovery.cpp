#include "daemon/recovery.hpp"

#include "daemon/host/control_endpoint.hpp"
#include "daemon/lifecycle/job_session.hpp"
#include "daemon/options/arguments.hpp"
#include "daemon/options/signals.hpp"
#include "daemon/startup/host_mount.hpp"
#include "daemon/startup/process.hpp"
#include "daemon/status/job_note.hpp"
#include "daemon/status/progress.hpp"
#include "daemon/telemetry/status_reporter.hpp"
#include "daemon/text/sizes.hpp"
#include "fs/vfs/inode/no_kernel.hpp"

#include <csignal>

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

// As `mount` was given it, with a size too, or the folder inside that.
Result<filesystem::path> find_cache(const std::string& given) {
  std::error_code error;
  for (const std::string& folder : {given, given.substr(0, given.rfind(':'))}) {
    filesystem::path path = resolve_mount_point(folder);
    if (filesystem::exists(path / CacheDirectory::kName / "format", error)) return path;
    if (path.filename() == CacheDirectory::kName && filesystem::exists(path / "format", error))
      return path.parent_path();
  }
  return fail(ENOENT,
              "{} is no cache of yours, or has been wiped; give the folder that `cistern mount` was given "
              "with --cache, or that "
              "`cistern drain` names",
              printable(given));
}

MountOptions options_of(const CacheOwner& cache_owner, const RecoverOptions& asked) {
  MountOptions options{.backing = cache_owner.backing(),
                       .mount_point = cache_owner.mount_point(),
                       .job = cache_owner.job(),
                       .lineage = cache_owner.job(),
                       .nodes = cache_owner.nodes(),
                       .rank = cache_owner.rank(),
                       .listen = asked.listen.empty() ? cache_owner.listen() : asked.listen,
                       .peer_timeout_seconds = cache_owner.peer_timeout_seconds(),
                       .meet_timeout_seconds = asked.meet_timeout_seconds,
                       .copies = cache_owner.copies()};
  options.on_conflict = "hold";
  options.foreground = true;
  options.is_unattended = asked.is_unattended;
  return options;
}

std::string describe(const Journal& journal, const Record& record) {
  static constexpr std::array kVerbs{"make", "remove", "rename", "write", "set", "link"};
  const Entry& entry = record.entry();
  const auto path = [&](FileId directory, const std::string& name) {
    return (directory == kRoot || directory == kAboveRoot ? "" : journal.describe(directory) + "/") +
           printable(name);
  };
  std::string line = fmt::format("  {:<6} ", kVerbs.at(std::min<size_t>(record.kind(), kVerbs.size() - 1)));
  if (record.kind() == Record::RENAME) line += path(FileId{record.old_parent()}, record.old_name()) + " to ";
  line += path(parent_of(entry), entry.name());
  if (record.kind() != Record::WRITE) return line;
  return fmt::format("{} ({} from rank {}{})", line, format_size(stored_bytes(record.patch())),
                     record.origin(), record.confirmed() || record.flushed() ? "" : ", not closed");
}

Result<> list(const CacheDirectory& cache, const PreviousRun& previous_run) {
  const CacheOwner& cache_owner = previous_run.cache_owner;
  std::string text = fmt::format("{}: rank {} of {} in the job {} on {}\n", printable(cache.path().native()),
                                 cache_owner.rank(), cache_owner.nodes(), printable(cache_owner.job()),
                                 printable(cache_owner.backing()));
  const bool is_current =
      previous_run.journal_epoch &&
      (!previous_run.epoch || previous_run.epoch->term() == previous_run.journal_epoch->term());
  if (is_current) {
    LET(const Journal journal, Journal::open(cache.journal(), size_t{1} << 20U));
    text += fmt::format("{} changes are undrained\n", journal.pending().size());
    for (const Record& record : journal.pending().all()) {
      // Every file begins with such a version.
      const bool is_empty_version =
          is_unconfirmed(record) && !record.flushed() && stored_bytes(record.patch()) == 0;
      if (!is_empty_version) text += describe(journal, record) + "\n";
    }
  } else {
    text += fmt::format(
        "it holds written data; which of that is undrained is in the journal{}\n",
        previous_run.epoch ? ", with " + describe_holders(*previous_run.epoch) : " of another node");
  }
  fmt::print("{}", text);
  return {};
}

// Its own job directory has been purged, or has gone to a later job.
Result<> reopen_job(const CacheDirectory& cache, PreviousRun& previous_run) {
  previous_run.cache_owner.set_job_directory(recovery_directory(previous_run.cache_owner));
  LET(JobDirectory directory, JobDirectory::open(previous_run.cache_owner.job_directory()));
  if (previous_run.journal_epoch) {
    LET(const Epoch latest, directory.latest_epoch());
    // It has ended on an older journal.
    if (latest.number() > 0 && latest.members().empty()) directory.forget_epochs();
    Epoch first = *previous_run.journal_epoch;
    first.set_planted(first.number());
    TRY(directory.plant_epoch(first));
  }
  return cache.set_cache_owner(previous_run.cache_owner);
}

class Recovery {
 public:
  Recovery(Node& node, const NodeEnvironment& environment, const MountOptions& options,
           const RecoverOptions& asked)
      : node_(node),
        session_(node, environment, "recover"),
        options_(options),
        gives_up_(asked.give_up || asked.is_unattended),
        scope_(JobSession::scope_of(asked.room)) {}

  Task<Outcome> run() {
    const auto joined = co_await session_.join(options_.meet_timeout(), never_);
    frees_cache_ = failed_with(joined, ECANCELED);
    lacks_journal_ = failed_with(joined, ErrorKind::kDataLost);
    if (frees_cache_) co_return Outcome{};
    if (!joined) co_return Outcome{kDataRemains, joined.error().text()};

    std::string undrained;
    if (options_.is_unattended) undrained = co_await describe_undrained();
    Outcome outcome = co_await drain();
    if (!undrained.empty())
      outcome.message =
          fmt::format("it had left {} undrained; {}", undrained,
                      outcome.message.empty() ? "all of that is now on the backing store"
                      : outcome.status == kDone
                          ? fmt::format("recovery {}{}; the rest is now on the backing store",
                                        outcome.message, obstacle_.empty() ? "" : "; the cause: " + obstacle_)
                          : outcome.message);
    if (outcome.status == kDone) {
      const Outcome left = co_await session_.leave();
      if (left.status != kDone) outcome = left;
    } else if (node_.cluster.is_sequencer() && node_.cluster.epoch().members_size() > 1) {
      co_await node_.loop.sleep(2s);  // The others have yet to hear why.
    }
    frees_cache_ = session_.has_left();
    co_await node_.peers.transport->close();
    co_return outcome;
  }

  [[nodiscard]] bool frees_cache() const { return frees_cache_; }
  [[nodiscard]] bool lacks_journal() const { return lacks_journal_; }

 private:
  Task<std::string> describe_undrained() {
    const AwaitDrain only_report;
    const auto state = co_await node_.cluster.call_sequencer<DrainStatus>(only_report);
    co_return state && state->paths() > 0 ? describe_undrained_paths(report_drain(*state)) : "";
  }

  Task<Outcome> drain() {
    using Scope = JobSession::Scope;
    bool has_losses = false;
    bool is_unsynced_tail = false;
    bool is_out_of_time = false;
    ProgressBar bar;
    Instant unhindered = Clock::now();
    const JobSession::Progress progress = [&](const DrainStatus& state) {
      has_losses = !state.lost().empty();
      is_unsynced_tail = state.is_unsynced_tail();

      bar.show(report_progress(state));
      if (state.error().empty() || state.lasting()) unhindered = Clock::now();
      // A job waits for it, and may get on without the store's being mended.
      is_out_of_time = options_.is_unattended && Clock::now() - unhindered >= options_.peer_timeout();
      return !is_out_of_time;
    };
    // The node that has what seems lost may be about to come.
    const Instant deadline = Clock::now() + options_.peer_timeout();
    Outcome outcome = co_await session_.drain(scope_, progress);
    while (outcome.status != kDone && has_losses && !node_.cluster.epoch().lost().empty() &&
           Clock::now() < deadline) {
      co_await node_.loop.sleep(200ms);
      outcome = co_await session_.drain(scope_, progress);
    }
    if (outcome.status == kDone || is_out_of_time || (!gives_up_ && !is_unsynced_tail)) co_return outcome;
    // Lost files are named anyway.
    if (const std::string& said = outcome.message; !has_losses && said.contains(": "))
      obstacle_ = said.substr(0, said.find(';')).substr(said.find(": ") + 2);
    const bool was_unsynced = is_unsynced_tail;
    outcome = co_await session_.drain(gives_up_ ? Scope::kGivingUp : Scope::kDroppingUnsynced, progress);
    if (outcome.status == kDone && was_unsynced)
      outcome.message = "all that was synced has drained; the power failed before the rest was safe" +
                        (outcome.message.empty() ? "" : ", so recovery " + outcome.message);
    co_return outcome;
  }

  Node& node_;
  JobSession session_;
  const MountOptions& options_;
  const bool gives_up_;
  const JobSession::Scope scope_;
  const bool never_ = false;
  // What has stopped the drain last, other than lost data.
  std::string obstacle_;
  bool lacks_journal_ = false;
  bool frees_cache_ = false;
};

struct Attempt {
  Outcome outcome;
  // No holder of the journal has come.
  bool lacks_journal = false;
};

Result<Attempt> take_part(const NodeEnvironment& environment, const MountOptions& options,
                          const RecoverOptions& asked) {
  bool frees_cache = false;
  bool lacks_journal = false;
  Outcome outcome;
  {
    const Tuning tuning = choose_tuning(options);
    BufferPool buffers(tuning.buffers());
    Loop loop;
    NoKernel kernel;
    LET(const auto node, Node::assemble(loop, buffers, kernel, options, environment,
                                        Platform::real(loop, buffers, options, tuning)));
    Recovery recovery(*node, environment, options, asked);
    loop.spawn([&]() -> Task<> {
      outcome = co_await recovery.run();
      loop.stop();
    });
    loop.run();
    node->halt();
    frees_cache = recovery.frees_cache();
    lacks_journal = recovery.lacks_journal();
  }
  if (frees_cache) environment.cache.clear();
  return Attempt{outcome, lacks_journal};
}

// So that `drain` and `unmount` no longer send the user here.
void forget_mount(const filesystem::path& mount_point, const filesystem::path& cache) {
  auto endpoint = ControlEndpoint::find(mount_point);
  const auto last = endpoint ? endpoint->last_outcome() : std::nullopt;
  if (!last || !last->message.contains(printable(cache.native()) + "`") || !endpoint->claim()) return;
  clear_dead_mount(mount_point);
  endpoint->record({});
}

Result<Attempt> attempt(const filesystem::path& folder, const RecoverOptions& asked, bool is_journal_aside) {
  LET(CacheDirectory cache, CacheDirectory::open(folder, kSmallestCache));
  LET(auto previous_run, find_previous_run(cache));
  if (previous_run && is_journal_aside) previous_run->holds_data = true;
  const std::string name = printable(cache.path().native());
  if (!previous_run || previous_run->is_worthless()) {
    if (!asked.list) cache.clear();
    if (!asked.list && previous_run) forget_mount(previous_run->cache_owner.mount_point(), folder);
    return Attempt{{kDone, asked.is_unattended ? "" : name + " holds nothing that is undrained"}};
  }
  if (asked.list) {
    TRY(list(cache, *previous_run));
    return Attempt{};
  }

  CacheOwner& cache_owner = previous_run->cache_owner;
  auto backing = Backing::open(cache_owner.backing());
  if (!backing || backing->inode_number() != cache_owner.backing_inode()) {
    return Attempt{
        {kDataRemains,
         fmt::format(
             "the backing directory {} {}; make it available again, or delete {} to give up its data",
             printable(cache_owner.backing()),
             backing ? "is not the one that the job had" : "can't be opened: " + backing.error().text(),
             name)}};
  }
  const MountOptions options = options_of(cache_owner, asked);
  cache.set_size(cache_owner.cache_size());
  settle_process(options, cache);
  cache_owner.set_start(cache_owner.start() + 1);
  TRY(previous_run->epoch ? cache.set_cache_owner(cache_owner) : reopen_job(cache, *previous_run));
  TRY(cache.prepare());

  NodeEnvironment environment{
      options.mount_point,         options.backing, std::move(*backing),          std::move(cache),
      cache_owner.job_directory(), this_machine(),  previous_run->recovery_info()};
  environment.identify(cache_owner);
  LET(Attempt made, take_part(environment, options, asked));
  Outcome& outcome = made.outcome;
  if (made.lacks_journal && asked.give_up && !is_journal_aside) {
    // The journal may only be late.
    LET(const filesystem::path aside, environment.cache.set_aside());
    outcome = {kDone,
               fmt::format("its journal did not come, so nothing has drained; the cache is free, and what "
                           "it held is in {}: recover that together with the journal's cache, or delete it",
                           printable(aside.native()))};
  }
  if (outcome.status == kDone) forget_mount(environment.mount_point, folder);
  if (!asked.is_unattended || outcome.status != kDone)
    outcome.message =
        fmt::format("{}: {}", name, outcome.message.empty() ? "all has drained" : outcome.message);
  return made;
}

Result<Attempt> attempt_despite_damage(const filesystem::path& folder, const RecoverOptions& asked) {
  // Each attempt takes the cache's lock for itself.
  const auto with_cache = [&](const auto& work) -> std::invoke_result_t<decltype(work), CacheDirectory&> {
    LET(CacheDirectory cache, CacheDirectory::open(folder, kSmallestCache));
    return std::invoke(work, cache);
  };
  LET(const auto cache_owner, with_cache(&CacheDirectory::cache_owner));
  LET(const filesystem::path aside, with_cache(&CacheDirectory::set_journal_aside));
  complain(
      fmt::format("the journal is damaged; the cache as it was is in {}, which you may delete afterwards",
                  printable(aside.native())));
  // The other holder's journal is whole, and a salvaged one would replace it.
  if (cache_owner && cache_owner->nodes() > 1) {
    auto made = attempt(folder, asked, true);
    if (!made || !made->lacks_journal) return made;
  }
  TRY(with_cache([&](const CacheDirectory& cache) { return cache.salvage_journal(aside); }));
  complain("what followed the damage is given up");
  return attempt(folder, asked, false);
}

Result<Outcome> recover(const RecoverOptions& asked) {
  LET(const filesystem::path folder, find_cache(asked.caches.front()));
  auto made = attempt(folder, asked, false);
  if (asked.give_up && !asked.list && failed_with(made, EBADMSG))
    made = attempt_despite_damage(folder, asked);
  LET(Attempt last, std::move(made));
  return last.outcome;
}

}  // namespace

int run_recovery(std::span<char*> arguments) {
  RecoverOptions options;
  const auto declare = [&](CLI::App& app) { declare_recover_options(app, options); };
  if (const auto status = parse_daemon_arguments(declare, arguments)) return *status;
  // Being killed loses nothing, so no signal is caught.
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t signals = job_signals();
  ::sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  const auto recovered = recover(options);
  const Outcome outcome = recovered ? *recovered : Outcome{kFailed, recovered.error().text()};
  if (outcome.status != kDone) complain(outcome.message);
  if (outcome.status == kDone && !outcome.message.empty()) fmt::print("{}\n", outcome.message);
  return outcome.status;
}

}  // namespace cistern::daemon
