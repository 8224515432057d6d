#include "daemon/daemon.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <spdlog/spdlog.h>

#include "daemon/admin/control_server.hpp"
#include "daemon/cache/idle_caches.hpp"
#include "daemon/doctor/doctor.hpp"
#include "daemon/host/identity.hpp"
#include "daemon/lifecycle/signal_handler.hpp"
#include "daemon/lifecycle/time_limit.hpp"
#include "daemon/options/arguments.hpp"
#include "daemon/recovery.hpp"
#include "daemon/startup/cache_warnings.hpp"
#include "daemon/startup/host_mount.hpp"
#include "daemon/startup/namespace_mount.hpp"
#include "daemon/startup/preflight.hpp"
#include "daemon/startup/process.hpp"
#include "daemon/supervisor/supervisor.hpp"
#include "daemon/telemetry/job_notes.hpp"
#include "daemon/telemetry/metrics_server.hpp"
#include "fs/fuse/session/notifier_process.hpp"
#include "fs/fuse/session/privilege.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

constexpr int kTimeoutForLiveDaemonMs = 5000;

class Daemon {
 public:
  Daemon(MountOptions options, std::string_view words, SupervisorLink& supervisor, Ledger& ledger)
      : options_(std::move(options)),
        supervisor_(supervisor),
        ledger_(ledger),
        signals_(take_over_signals()) {
    ledger.take<SetupNote>([this](SetupNote known, Ledger::Note note) {
      setup_ = std::move(known);
      setup_note_ = std::move(note);
    });
    if (resumes()) return;
    std::error_code ignored;
    setup_.set_command(key_of(fmt::format("{}\n{}\n{}", words, options_.task_group,
                                          filesystem::absolute(options_.backing, ignored).native())));
    if (!options_.foreground && ::fcntl(kReadyDescriptor, F_SETFD, FD_CLOEXEC) == 0)
      starter_.emplace(UniqueFd(kReadyDescriptor));
    if (options_.foreground && options_.scope == MountScope::kJob)
      step_output_ = UniqueFd(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  }

  int run() {
    auto endpoint = take_place();
    if (endpoint && is_repeated(*endpoint)) {
      announce({kDone, printable(mount_point_.native()) + " is mounted already, by the same command"});
      return kDone;
    }
    const auto served = endpoint ? serve(*endpoint) : Failure(endpoint.error());
    Outcome outcome = served ? *served : Outcome{kFailed, served.error().text(), served.error().code};
    if (!served && resumes()) {
      outcome = {kDataRemains, fmt::format("the daemon died of {}, and the next could not go on: {}\n{}",
                                           supervisor_.last_death(), outcome.message, recovery_hint())};
      spdlog::error("{}", outcome.message);
    }
    if (endpoint && (served || resumes())) endpoint->record(outcome);
    if (endpoint) endpoint->release();
    if (outcome.status != kDone) announce(outcome);
    return outcome.status;
  }

 private:
  [[nodiscard]] bool resumes() const { return ledger_.predecessors() > 0; }

  [[nodiscard]] std::string recovery_hint() const {
    return fmt::format(
        "the daemon died, and may have left undrained data; mount again with the same "
        "command, or run `cistern recover --cache {}`",
        printable(setup_.caches(static_cast<int>(setup_.main_tier())).folder()));
  }

  Result<ControlEndpoint> take_place() {
    TRY(choose_cpus(options_));
    // It may be open to root alone.
    if (!resumes()) {
      LET(device_, open_device());
    }
    spare_device_ = open_device().value_or(UniqueFd());
    LET(const bool is_for_user, options_.user.empty() ? false : become_user(options_.user, true));
    if (is_for_user) TRY(keep_only_mount_privilege());
    supervisor_.die_with_supervisor();
    mount_point_ =
        resumes() ? filesystem::path(setup_.mount_point()) : resolve_mount_point(options_.mount_point);
    return ControlEndpoint::of(mount_point_, options_.view, is_for_user ? kRootsEndpoint : "/tmp");
  }

  // Whether this very command has made a mount that still serves.
  [[nodiscard]] bool is_repeated(const ControlEndpoint& endpoint) const {
    auto daemon = resumes() || options_.scope == MountScope::kTasks ? std::nullopt : endpoint.connect();
    if (!daemon || !daemon->send({{"command", "places"}})) return false;
    pollfd answer{daemon->socket().get(), POLLIN, 0};
    return ::poll(&answer, 1, kTimeoutForLiveDaemonMs) > 0 &&
           daemon->receive().value_or(Json::object()).value("command", "") == setup_.command();
  }

  Result<NodeEnvironment> set_up(ControlEndpoint& endpoint) {
    LET(report_file_, ReportFile::plan(options_, mount_point_));
    LET(metrics_socket_, MetricsServer::listen(options_));
    LET(NodeEnvironment environment, run_preflight(options_, mount_point_, endpoint));
    describe_setup(environment, options_, setup_);
    if (report_file_) setup_.set_report(report_file_->path);
    if (report_file_) setup_.set_umask(report_file_->umask);
    setup_note_ = ledger_.add(setup_);
    return environment;
  }

  Result<NodeEnvironment> resume(ControlEndpoint& endpoint) {
    endpoint.inherit_claim(supervisor_.inherit(Held::kClaim));
    SharedCounters::revoke_grants(supervisor_.inherit(Held::kBypassMemory));
    if (!ledger_.is_complete()) return fail(ENOMEM, "the kernel knew more files than the ledger can hold");
    if (!setup_.report().empty()) report_file_ = {setup_.report(), setup_.umask()};
    LET(metrics_socket_, MetricsServer::listen(options_));
    return resume_environment(options_, setup_);
  }

  // An error means that nothing was mounted.
  Result<Outcome> serve(ControlEndpoint& endpoint) {
    LET(NodeEnvironment environment, resumes() ? resume(endpoint) : set_up(endpoint));
    settle_process(options_, environment.first_cache(), resumes());
    frees_cache_ = !environment.recovery_info.bound;
    auto outcome = run_node(environment, endpoint);
    if (frees_cache_) environment.cache.clear();
    for (const CacheDirectory& further : environment.further_caches) further.clear();
    drop_unread_chunks();
    if (outcome && outcome->status == kDone) remove_from_job_index(environment.job_directory);
    if (outcome) spdlog::info("ended with status {}. {}", outcome->status, outcome->message);
    return outcome;
  }

  Result<std::unique_ptr<MountSite>> make_site(NodeEnvironment& environment, const MountRules& rules) {
    DeviceOptions device{environment.backing_path, rules.largest_request(), rules.read_only,
                         rules.allow_other};
    if (options_.view.empty())
      return std::make_unique<HostMount>(resumes() ? supervisor_.inherit(Held::kDevice) : std::move(device_),
                                         std::move(spare_device_), resumes(), mount_point_,
                                         std::move(device));
    LET(auto view, NamespaceMount::create(mount_point_, device, supervisor_));
    environment.hides_owners = view->has_user_namespace();
    namespace_paths_ = view->namespace_paths();
    return view;
  }

  Result<Outcome> run_node(NodeEnvironment& environment, const ControlEndpoint& endpoint) {
    const MountRules rules = MountLifecycle::mount_rules(options_, environment.backing.traits());
    LET(const auto site, make_site(environment, rules));
    LET(UniqueFd listener, resumes() ? supervisor_.inherit(Held::kListener) : endpoint.listen());
    supervisor_.hand_over(Held::kClaim, endpoint.claimed().get());
    supervisor_.hand_over(Held::kListener, listener.get());
    const Tuning tuning = choose_tuning(options_);
    BufferPool buffers(tuning.buffers());
    Loop loop;
    const auto mount = Mount::create(loop, ledger_, *site, supervisor_.notifier(), rules);
    LET(const auto node, Node::assemble(loop, buffers, *mount, options_, environment,
                                        Platform::real(loop, buffers, options_, tuning)));
    HostSharing sharing(*node, environment, options_);
    supervisor_.hand_over(Held::kRegistration, sharing.registration(environment.main_tier).file().get());
    supervisor_.inherit(Held::kRegistration);
    JobSession session(*node, environment);
    StatusReporter status(*node, environment, options_, *mount, sharing, ledger_.predecessors(),
                          metrics_socket_.address);
    StatsSampler sampler(*node, status);
    ReportCollector reports(*node, sampler, report_file_);
    MetricsServer metrics(loop, status, sampler, std::move(metrics_socket_.listener));
    MountLifecycle lifecycle(*node, session, reports, *mount, options_, environment, supervisor_);
    TaskRegistry registry(loop, node->writes.preemption, lifecycle, options_);

    ControlServer control({*node, environment, options_, session, lifecycle, registry, status, reports,
                           namespace_paths_, setup_.command(), supervisor_},
                          std::move(listener));
    const auto heed = [&] { return heed_signals(signals_.get(), *node, lifecycle, options_); };
    // A successor has programs to serve, whatever has been sent to the job.
    if (!resumes()) loop.spawn(heed);
    if (starter_) loop.spawn([&] { return give_up_with_starter(loop, lifecycle); });
    if (starter_) loop.spawn([&] { return report_bootstrap(*node); });

    Result<Outcome> outcome;
    loop.spawn([&]() -> Task<> {
      if (const auto started = co_await lifecycle.start(); !started) {
        outcome = Failure(started.error());
        co_return loop.stop();
      }
      endpoint.record({kDataRemains, recovery_hint()});
      if (resumes()) {
        loop.spawn(heed);
        const filesystem::path log = environment.first_cache().crash_log();
        std::error_code error;
        const bool has_words = filesystem::file_size(log, error) > 0 && !error;
        node->peers.alerts->raise(
            Alerts::Kind::kRestart,
            fmt::format("the daemon died of {}, and a new one goes on with the mount{}",
                        supervisor_.last_death(),
                        has_words ? fmt::format("; {} may say why", printable(log.native())) : ""));
      }
      loop.spawn([&] { return sharing.run(); });
      loop.spawn([&] { return sampler.run(); });
      loop.spawn([&] { return metrics.run(); });
      loop.spawn([&] { return control.run(); });
      loop.spawn([&] { return control.tell_alerts(); });
      if (!resumes()) co_await announce_mount(*node, environment, lifecycle.remarks());
      loop.spawn([&] { return registry.run(); });
      loop.spawn([&] { return keep_job_note(*node, environment, options_); });
      loop.spawn([&] { return watch_time_limit(*node, options_.launch); });
      loop.spawn([&] { return keep_house(*node, environment.first_cache()); });
      outcome = co_await lifecycle.run();
      loop.stop();
    });
    loop.run();
    node->halt();
    if (node->cluster.epoch().number() > 0) frees_cache_ = session.has_left();
    return outcome;
  }

  // To whoever has started the daemon, or waits for it.
  void announce(const Outcome& outcome) {
    if (starter_) {
      std::ignore = starter_->send(to_json(outcome));
    } else if (step_output_) {
      Json named = to_json(outcome);
      named["host"] = printable(host_name());
      named["nodes"] = options_.nodes;
      const std::string text = to_line(named);
      std::ignore = ::write(step_output_.get(), text.data(), text.size());
    } else {
      complain_of(outcome);
    }
    starter_.reset();
  }

  Task<> announce_mount(Node& node, const NodeEnvironment& environment, std::vector<std::string> remarks) {
    // The others would say the same.
    if (node.cluster.self() == Rank{0}) {
      std::ranges::copy(options_.remarks, std::back_inserter(remarks));
      std::ranges::copy(co_await node.pools.disk->run([&] { return warn_of_caches(environment); }),
                        std::back_inserter(remarks));
    }
    for (const std::string& remark : remarks) spdlog::warn("{}", remark);
    if (std::string leftovers = co_await find_leftovers(node, environment); !leftovers.empty())
      remarks.push_back(std::move(leftovers));
    for (const std::string& alert : node.peers.alerts->take_untold())
      remarks.push_back(fmt::format("on {}: {}", printable(host_name()), alert));
    announce({kDone, fmt::format("{}", fmt::join(remarks, "\n"))});
  }

  Task<std::string> find_leftovers(Node& node, const NodeEnvironment& environment) {
    if (environment.recovery_info.bound && node.cluster.epoch().config().nodes() == 1)
      co_return "going on with what a killed daemon left undrained in " +
          printable(environment.self.cache_folder());
    if (node.cluster.self() != Rank{0} || node.cluster.members_have_changed()) co_return "";
    const Epoch epoch = node.cluster.epoch();
    const auto lines =
        co_await node.pools.job->run([&] { return name_leftovers(environment, options_, epoch); });
    for (const std::string& line : lines) spdlog::warn("{}", line);
    co_return fmt::format("{}", fmt::join(lines, "\n"));
  }

  // Ctrl-C on `cistern mount` must not leave a daemon that mounts later.
  Task<> give_up_with_starter(Loop& loop, MountLifecycle& lifecycle) {
    if (starter_) co_await loop.readable(starter_->socket().get());
    if (starter_) lifecycle.stop();
  }

  Task<> report_bootstrap(Node& node) {
    for (;;) {
      co_await node.loop.sleep(500ms);
      if (!starter_) co_return;
      const Json progress{{"arrived", node.peers.bootstrap.arrived()},
                          {"nodes", options_.nodes},
                          {"patience", options_.meet_timeout() / 1.0s}};
      std::ignore = starter_->send({{"progress", progress}});
    }
  }

  static Task<> keep_house(Node& node, const CacheDirectory& cache) {
    for (;;) {
      co_await node.loop.sleep(5s);
      co_await node.pools.disk->run([&] {
        return_free_memory();
        bound_crash_log(cache);
      });
    }
  }

  MountOptions options_;
  SupervisorLink& supervisor_;
  Ledger& ledger_;
  SetupNote setup_;
  Ledger::Note setup_note_;
  UniqueFd signals_;
  std::optional<Channel> starter_;
  // For `cistern start`, which reads what its step prints.
  UniqueFd step_output_;
  UniqueFd device_;
  UniqueFd spare_device_;
  filesystem::path mount_point_;
  std::vector<std::string> namespace_paths_;
  std::optional<ReportFile> report_file_;
  MetricsServer::Socket metrics_socket_;
  bool frees_cache_ = false;
};

}  // namespace

int run_daemon(int argc, char** argv) {
  const std::span arguments(argv, argc);
  if (argc > 1 && argv[1] == kRecoverArgument) return run_recovery(arguments.subspan(1));
  if (argc > 1 && argv[1] == kDoctorArgument) return run_doctor(arguments.subspan(1));
  MountOptions options;
  const auto declare = [&](CLI::App& app) { declare_mount_options(app, options, Starter::kAny); };
  if (const auto status = parse_daemon_arguments(declare, arguments)) return *status;
  const std::string words = fmt::format("{}", fmt::join(arguments.subspan(1), "\n"));
  // So that no signal kills the supervisor, or a daemon that is just starting.
  take_over_signals();
  const auto let_go_of_starter = [&] {
    if (!options.foreground) ::close(kReadyDescriptor);
    std::ignore = ::chdir("/");
  };
  const auto status =
      supervise({.daemon = [&](SupervisorLink& supervisor,
                               Ledger& ledger) { return Daemon(options, words, supervisor, ledger).run(); },
                 .notifier =
                     [&](const UniqueFd& socket) {
                       let_go_of_starter();
                       // The daemon meets the same errors, and reports them.
                       if (choose_cpus(options) && (options.user.empty() || become_user(options.user, false)))
                         serve_notifiers(socket);
                     },
                 .after_forks = let_go_of_starter});
  if (status) return *status;
  const Outcome failure{kFailed, status.error().text()};
  if (options.foreground || !Channel(UniqueFd(kReadyDescriptor)).send(to_json(failure))) complain_of(failure);
  return failure.status;
}

}  // namespace cistern::daemon
