#include "daemon/daemon.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "daemon/admin/control_server.hpp"
#include "daemon/doctor/doctor.hpp"
#include "daemon/host/identity.hpp"
#include "daemon/lifecycle/time_limit.hpp"
#include "daemon/lifecycle/warnings.hpp"
#include "daemon/options/arguments.hpp"
#include "daemon/recovery.hpp"
#include "daemon/startup/mount_point.hpp"
#include "daemon/startup/preparation.hpp"
#include "daemon/startup/process.hpp"
#include "daemon/startup/view.hpp"
#include "daemon/telemetry/job_notes.hpp"
#include "daemon/telemetry/metrics_server.hpp"
#include "fs/fuse/session/privilege.hpp"

namespace cistern {
namespace fs = std::filesystem;
namespace {

class Daemon {
 public:
  explicit Daemon(MountOptions options) : options_(std::move(options)), signals_(take_over_signals()) {
    if (!options_.foreground && ::fcntl(kReadyDescriptor, F_SETFD, FD_CLOEXEC) == 0)
      starter_.emplace(Descriptor(kReadyDescriptor));
    if (options_.foreground && options_.scope == MountScope::kJob)
      step_output_ = Descriptor(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  }

  int run() {
    auto rendezvous = take_place();
    const auto served = rendezvous ? serve(*rendezvous) : Failure(rendezvous.error());
    const Outcome outcome = served ? *served : Outcome{kFailed, served.error().text(), served.error().code};
    if (served) rendezvous->record(outcome);
    if (rendezvous) rendezvous->release();
    if (outcome.status != kDone) announce(outcome);
    return outcome.status;
  }

 private:
  Result<Rendezvous> take_place() {
    TRY(choose_cpus(options_));
    // It may be open to root alone.
    LET(device_, open_device());
    LET(const bool is_for_user, options_.user.empty() ? false : become_user(options_.user, true));
    if (is_for_user) TRY(keep_only_mount_privilege());
    mount_point_ = resolve_mount_point(options_.mount_point);
    return Rendezvous::of(mount_point_, options_.view, is_for_user ? kRootsRendezvous : "/tmp");
  }

  // An error means that nothing was mounted.
  Result<Outcome> serve(Rendezvous& rendezvous) {
    LET(report_file_, ReportFile::plan(options_, mount_point_));
    LET(metrics_socket_, MetricsServer::listen(options_));
    LET(Premises premises, prepare_premises(options_, mount_point_, rendezvous));
    settle_process(options_, premises.first_cache());
    frees_cache_ = !premises.heritage.bound;
    auto outcome = run_node(premises, rendezvous);
    if (frees_cache_) premises.cache.clear();
    for (const CacheDirectory& further : premises.further_caches) further.clear();
    if (outcome) spdlog::info("ended with status {}. {}", outcome->status, outcome->message);
    return outcome;
  }

  Result<std::unique_ptr<MountSite>> make_site(Premises& premises, const MountRules& rules) {
    DeviceOptions device{premises.backing_path, rules.largest_request(), rules.read_only, rules.allow_other};
    if (options_.view.empty())
      return std::make_unique<SharedSite>(std::move(device_), mount_point_, std::move(device));
    LET(auto view, View::create(mount_point_, device));
    premises.hides_owners = view->has_user_namespace();
    entrances_ = view->entrances();
    return view;
  }

  Result<Outcome> run_node(Premises& premises, const Rendezvous& rendezvous) {
    const MountRules rules = Lifetime::mount_rules(options_, premises.backing.traits());
    LET(const auto site, make_site(premises, rules));
    LET(Descriptor listener, rendezvous.listen());
    BufferPool buffers(kTransferBuffers);
    Loop loop;
    const auto mount = Mount::create(loop, *site, rules);
    LET(const auto node,
        Node::assemble(loop, buffers, *mount, options_, premises, Platform::real(loop, buffers, options_)));
    Participation participation(*node, premises);
    StatusReporter status(*node, premises, options_, *mount, metrics_socket_.address);
    Recorder recorder(*node, status);
    Reporting reporting(*node, recorder, report_file_);
    MetricsServer metrics(loop, status, recorder, std::move(metrics_socket_.listener));
    Lifetime lifetime(*node, participation, reporting, *mount, options_, premises);
    Tenants tenants(loop, node->writes.endgame, lifetime, options_);

    ControlServer control(
        {*node, premises, options_, participation, lifetime, tenants, status, reporting, entrances_},
        std::move(listener));
    loop.spawn([&] { return heed_signals(signals_.get(), *node, lifetime, options_); });
    if (starter_) loop.spawn([&] { return give_up_with_starter(loop, lifetime); });
    if (starter_) loop.spawn([&] { return report_meeting(*node); });

    Result<Outcome> outcome;
    loop.spawn([&]() -> Task<> {
      if (const auto started = co_await lifetime.start(); !started) {
        outcome = Failure(started.error());
        co_return loop.stop();
      }
      rendezvous.record(
          {kDataRemains,
           fmt::format("the daemon died, and may have left undrained data; mount again with the same "
                       "command, or run `cistern recover --cache {}`",
                       printable(premises.cache.path().parent_path().native()))});
      loop.spawn([&] { return recorder.run(); });
      loop.spawn([&] { return metrics.run(); });
      loop.spawn([&] { return control.run(); });
      loop.spawn([&] { return control.tell_alerts(); });
      std::string remarks = co_await find_leftovers(*node, premises);
      for (const std::string& alert : node->peers.alerts->take_untold())
        remarks += fmt::format("{}on {}: {}", remarks.empty() ? "" : "\n", printable(host_name()), alert);
      announce({kDone, remarks});
      loop.spawn([&] { return tenants.run(); });
      loop.spawn([&] { return keep_job_note(*node, premises, options_); });
      loop.spawn([&] { return watch_time_limit(*node, options_.launch); });
      loop.spawn([&] { return keep_logs_bounded(loop, premises.first_cache()); });
      outcome = co_await lifetime.run();
      loop.stop();
    });
    loop.run();
    node->halt();
    if (node->cluster.epoch().number() > 0) frees_cache_ = participation.has_left();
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

  Task<std::string> find_leftovers(Node& node, const Premises& premises) {
    if (premises.heritage.bound && node.cluster.epoch().charter().nodes() == 1)
      co_return "going on with what a killed daemon left undrained in " +
          printable(premises.self.cache_folder());
    if (node.cluster.self() != Rank{0} || node.cluster.members_have_changed()) co_return "";
    const Epoch epoch = node.cluster.epoch();
    const auto lines =
        co_await node.pools.job->run([&] { return name_leftovers(premises, options_, epoch); });
    for (const std::string& line : lines) spdlog::warn("{}", line);
    co_return fmt::format("{}", fmt::join(lines, "\n"));
  }

  // Ctrl-C on `cistern mount` must not leave a daemon that mounts later.
  Task<> give_up_with_starter(Loop& loop, Lifetime& lifetime) {
    if (starter_) co_await loop.readable(starter_->socket().get());
    if (starter_) lifetime.stop();
  }

  Task<> report_meeting(Node& node) {
    for (;;) {
      co_await node.loop.sleep(500ms);
      if (!starter_) co_return;
      const Json progress{{"arrived", node.peers.meeting.arrived()},
                          {"nodes", options_.nodes},
                          {"patience", options_.meet_timeout() / 1.0s}};
      std::ignore = starter_->send({{"progress", progress}});
    }
  }

  static Task<> keep_logs_bounded(Loop& loop, const CacheDirectory& cache) {
    for (;;) {
      co_await loop.sleep(5s);
      bound_crash_log(cache);
    }
  }

  MountOptions options_;
  Descriptor signals_;
  std::optional<Channel> starter_;
  // For `cistern start`, which reads what its step prints.
  Descriptor step_output_;
  Descriptor device_;
  fs::path mount_point_;
  std::vector<std::string> entrances_;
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
  return Daemon(std::move(options)).run();
}

}  // namespace cistern
