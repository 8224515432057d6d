#include "daemon/recovery.hpp"

#include "daemon/host/rendezvous.hpp"
#include "daemon/lifecycle/participation.hpp"
#include "daemon/options/arguments.hpp"
#include "daemon/startup/mount_point.hpp"
#include "daemon/startup/process.hpp"
#include "daemon/status/progress.hpp"
#include "daemon/telemetry/status.hpp"
#include "daemon/text/sizes.hpp"
#include "fs/vfs/inode/no_kernel.hpp"

#include <csignal>

namespace cistern {
namespace fs = std::filesystem;
namespace {

// As `mount` was given it, with a size too, or the folder inside that.
Result<fs::path> find_cache(const std::string& given) {
  std::error_code error;
  for (const std::string& folder : {given, given.substr(0, given.rfind(':'))}) {
    fs::path path = resolve_mount_point(folder);
    if (fs::exists(path / CacheDirectory::kName / "format", error)) return path;
    if (path.filename() == CacheDirectory::kName && fs::exists(path / "format", error))
      return path.parent_path();
  }
  return fail(ENOENT,
              "{} is no cache of yours, or has been wiped; give the folder that `cistern mount` was given "
              "with --cache, or that "
              "`cistern drain` names",
              printable(given));
}

MountOptions options_of(const Residence& residence, const RecoverOptions& asked) {
  MountOptions options{.backing = residence.backing(),
                       .mount_point = residence.mount_point(),
                       .job = residence.job(),
                       .lineage = residence.job(),
                       .nodes = residence.nodes(),
                       .rank = residence.rank(),
                       .listen = asked.listen.empty() ? residence.listen() : asked.listen,
                       .peer_timeout_seconds = residence.peer_timeout_seconds(),
                       .meet_timeout_seconds = asked.meet_timeout_seconds,
                       .copies = residence.copies()};
  options.on_conflict = "hold";
  options.foreground = true;
  return options;
}

std::string describe(const Ledger& ledger, const Record& record) {
  static constexpr std::array kVerbs{"make", "remove", "rename", "write", "set", "link"};
  const Entry& entry = record.entry();
  const auto path = [&](FileId directory, const std::string& name) {
    return (directory == kRoot || directory == kAboveRoot ? "" : ledger.describe(directory) + "/") +
           printable(name);
  };
  std::string line = fmt::format("  {:<6} ", kVerbs.at(std::min<size_t>(record.kind(), kVerbs.size() - 1)));
  if (record.kind() == Record::RENAME) line += path(FileId{record.old_parent()}, record.old_name()) + " to ";
  line += path(parent_of(entry), entry.name());
  if (record.kind() != Record::WRITE) return line;
  return fmt::format("{} ({} from rank {}{})", line, format_size(stored_bytes(record.patch())),
                     record.origin(), record.confirmed() || record.flushed() ? "" : ", not closed");
}

Result<> list(const CacheDirectory& cache, const Legacy& legacy) {
  const Residence& residence = legacy.residence;
  std::string text = fmt::format("{}: rank {} of {} in the job {} on {}\n", printable(cache.path().native()),
                                 residence.rank(), residence.nodes(), printable(residence.job()),
                                 printable(residence.backing()));
  const bool is_current =
      legacy.journal_epoch && (!legacy.epoch || legacy.epoch->term() == legacy.journal_epoch->term());
  if (is_current) {
    LET(const Ledger ledger, Ledger::open(cache.journal(), size_t{1} << 20U));
    text += fmt::format("{} changes are undrained\n", ledger.pending().size());
    for (const auto& [seq, record] : ledger.pending()) {
      // Every file begins with such a version.
      const bool is_empty_draft =
          is_unconfirmed(record) && !record.flushed() && stored_bytes(record.patch()) == 0;
      if (!is_empty_draft) text += describe(ledger, record) + "\n";
    }
  } else {
    text += fmt::format("it holds written data; which of that is undrained is in the journal{}\n",
                        legacy.epoch ? ", with " + describe_holders(*legacy.epoch) : " of another node");
  }
  fmt::print("{}", text);
  return {};
}

// Its own job directory has been purged, or has gone to a later job.
Result<> reopen_job(const CacheDirectory& cache, Legacy& legacy) {
  legacy.residence.set_job_directory(recovery_directory(legacy.residence));
  LET(JobDirectory directory, JobDirectory::open(legacy.residence.job_directory()));
  if (legacy.journal_epoch) {
    LET(const Epoch latest, directory.latest_epoch());
    // It has ended on an older journal.
    if (latest.number() > 0 && latest.members().empty()) directory.forget_epochs();
    Epoch first = *legacy.journal_epoch;
    first.set_planted(first.number());
    TRY(directory.plant_epoch(first));
  }
  return cache.set_residence(legacy.residence);
}

class Recovery {
 public:
  Recovery(Node& node, const Premises& premises, const MountOptions& options, const RecoverOptions& asked)
      : node_(node),
        participation_(node, premises, "recover"),
        options_(options),
        gives_up_(asked.give_up),
        scope_(Participation::scope_of(asked.room)) {}

  Task<Outcome> run() {
    const auto joined = co_await participation_.join(options_.meet_timeout(), never_);
    frees_cache_ = failed_with(joined, ECANCELED);
    lacks_journal_ = failed_with(joined, ErrorKind::kDataLost);
    if (frees_cache_) co_return Outcome{};
    if (!joined) co_return Outcome{kDataRemains, joined.error().text()};

    Outcome outcome = co_await drain();
    if (outcome.status == kDone) {
      const Outcome left = co_await participation_.leave();
      if (left.status != kDone) outcome = left;
    } else if (node_.cluster.is_sequencer() && node_.cluster.epoch().members_size() > 1) {
      co_await node_.loop.sleep(2s);  // The others have yet to hear why.
    }
    frees_cache_ = participation_.has_left();
    co_await node_.peers.transport->close();
    co_return outcome;
  }

  [[nodiscard]] bool frees_cache() const { return frees_cache_; }
  [[nodiscard]] bool lacks_journal() const { return lacks_journal_; }

 private:
  Task<Outcome> drain() {
    using Scope = Participation::Scope;
    bool has_losses = false;
    bool is_unsynced_tail = false;
    ProgressBar bar;
    const Participation::Progress progress = [&](const DrainState& state) {
      has_losses = !state.lost().empty();
      is_unsynced_tail = state.is_unsynced_tail();
      bar.show(report_progress(state));
      return true;
    };
    // The node that has what seems lost may be about to come.
    const Instant deadline = Clock::now() + options_.peer_timeout();
    Outcome outcome = co_await participation_.drain(scope_, progress);
    while (outcome.status != kDone && has_losses && !node_.cluster.epoch().lost().empty() &&
           Clock::now() < deadline) {
      co_await node_.loop.sleep(200ms);
      outcome = co_await participation_.drain(scope_, progress);
    }
    if (outcome.status == kDone || (!gives_up_ && !is_unsynced_tail)) co_return outcome;
    const bool was_unsynced = is_unsynced_tail;
    outcome =
        co_await participation_.drain(gives_up_ ? Scope::kGivingUp : Scope::kDroppingUnsynced, progress);
    if (outcome.status == kDone && was_unsynced)
      outcome.message = "all that was synced has drained; the power failed before the rest was safe" +
                        (outcome.message.empty() ? "" : ", so recovery " + outcome.message);
    co_return outcome;
  }

  Node& node_;
  Participation participation_;
  const MountOptions& options_;
  const bool gives_up_;
  const Participation::Scope scope_;
  const bool never_ = false;
  bool lacks_journal_ = false;
  bool frees_cache_ = false;
};

struct Attempt {
  Outcome outcome;
  // No holder of the journal has come.
  bool lacks_journal = false;
};

Result<Attempt> take_part(const Premises& premises, const MountOptions& options,
                          const RecoverOptions& asked) {
  bool frees_cache = false;
  bool lacks_journal = false;
  Outcome outcome;
  {
    BufferPool buffers(kTransferBuffers);
    Loop loop;
    NoKernel kernel;
    LET(const auto node,
        Node::assemble(loop, buffers, kernel, options, premises, Platform::real(loop, buffers, options)));
    Recovery recovery(*node, premises, options, asked);
    loop.spawn([&]() -> Task<> {
      outcome = co_await recovery.run();
      loop.stop();
    });
    loop.run();
    node->halt();
    frees_cache = recovery.frees_cache();
    lacks_journal = recovery.lacks_journal();
  }
  if (frees_cache) premises.cache.clear();
  return Attempt{outcome, lacks_journal};
}

// So that `drain` and `unmount` no longer send the user here.
void bury_mount(const fs::path& mount_point, const fs::path& cache) {
  auto rendezvous = Rendezvous::find(mount_point);
  const auto last = rendezvous ? rendezvous->last_outcome() : std::nullopt;
  if (!last || !last->message.contains(printable(cache.native()) + "`") || !rendezvous->claim()) return;
  clear_dead_mount(mount_point);
  rendezvous->record({});
}

Result<Attempt> attempt(const fs::path& folder, const RecoverOptions& asked, bool is_journal_aside) {
  LET(CacheDirectory cache, CacheDirectory::open(folder, kSmallestCache));
  LET(auto legacy, find_legacy(cache));
  if (legacy && is_journal_aside) legacy->holds_data = true;
  const std::string name = printable(cache.path().native());
  if (!legacy || legacy->is_worthless()) {
    if (!asked.list) cache.clear();
    if (!asked.list && legacy) bury_mount(legacy->residence.mount_point(), folder);
    return Attempt{{kDone, name + " holds nothing that is undrained"}};
  }
  if (asked.list) {
    TRY(list(cache, *legacy));
    return Attempt{};
  }

  Residence& residence = legacy->residence;
  auto backing = Backing::open(residence.backing());
  if (!backing || backing->inode_number() != residence.backing_inode()) {
    return Attempt{
        {kDataRemains,
         fmt::format(
             "the backing directory {} {}; make it available again, or delete {} to give up its data",
             printable(residence.backing()),
             backing ? "is not the one that the job had" : "can't be opened: " + backing.error().text(),
             name)}};
  }
  const MountOptions options = options_of(residence, asked);
  cache.set_size(residence.cache_size());
  settle_process(options, cache);
  residence.set_start(residence.start() + 1);
  TRY(legacy->epoch ? cache.set_residence(residence) : reopen_job(cache, *legacy));
  TRY(cache.prepare());

  Premises premises{options.mount_point,       options.backing, std::move(*backing), std::move(cache),
                    residence.job_directory(), this_machine(),  legacy->heritage()};
  premises.identify(residence);
  LET(Attempt made, take_part(premises, options, asked));
  Outcome& outcome = made.outcome;
  if (made.lacks_journal && asked.give_up && !is_journal_aside) {
    // The journal may only be late.
    LET(const fs::path aside, premises.cache.set_aside());
    outcome = {kDone,
               fmt::format("its journal did not come, so nothing has drained; the cache is free, and what "
                           "it held is in {}: recover that together with the journal's cache, or delete it",
                           printable(aside.native()))};
  }
  if (outcome.status == kDone) bury_mount(premises.mount_point, folder);
  outcome.message =
      fmt::format("{}: {}", name, outcome.message.empty() ? "all has drained" : outcome.message);
  return made;
}

Result<Attempt> attempt_despite_damage(const fs::path& folder, const RecoverOptions& asked) {
  // Each attempt takes the cache's lock for itself.
  const auto with_cache = [&](const auto& work) -> std::invoke_result_t<decltype(work), CacheDirectory&> {
    LET(CacheDirectory cache, CacheDirectory::open(folder, kSmallestCache));
    return std::invoke(work, cache);
  };
  LET(const auto residence, with_cache(&CacheDirectory::residence));
  LET(const fs::path aside, with_cache(&CacheDirectory::set_journal_aside));
  complain(
      fmt::format("the journal is damaged; the cache as it was is in {}, which you may delete afterwards",
                  printable(aside.native())));
  // The other holder's journal is whole, and a salvaged one would replace it.
  if (residence && residence->nodes() > 1) {
    auto made = attempt(folder, asked, true);
    if (!made || !made->lacks_journal) return made;
  }
  TRY(with_cache([&](const CacheDirectory& cache) { return cache.salvage_journal(aside); }));
  complain("what followed the damage is given up");
  return attempt(folder, asked, false);
}

Result<Outcome> recover(const RecoverOptions& asked) {
  LET(const fs::path folder, find_cache(asked.caches.front()));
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
  const auto recovered = recover(options);
  const Outcome outcome = recovered ? *recovered : Outcome{kFailed, recovered.error().text()};
  if (outcome.status != kDone) complain(outcome.message);
  if (outcome.status == kDone && !outcome.message.empty()) fmt::print("{}\n", outcome.message);
  return outcome.status;
}

}  // namespace cistern
