#pragma once

#include <list>

#include "daemon/cache/node_environment.hpp"
#include "daemon/lifecycle/task_registry.hpp"
#include "daemon/telemetry/report_collector.hpp"
#include "daemon/telemetry/status_reporter.hpp"

namespace cistern::daemon {

// Answers the `cistern` command.
class ControlServer {
 public:
  struct Parts {
    Node& node;
    const NodeEnvironment& environment;
    const MountOptions& options;
    JobSession& session;
    MountLifecycle& lifecycle;
    TaskRegistry& registry;
    StatusReporter& status;
    ReportCollector& reports;
    // See NamespaceMount.
    std::vector<std::string> namespace_paths;
    // Of the command that has made the mount.
    std::string command_key;
    const SupervisorLink& supervisor;
  };

  ControlServer(Parts parts, UniqueFd listener) : parts_(std::move(parts)), listener_(std::move(listener)) {}
  // Clients that still wait learn of the end from the process's own.
  ~ControlServer();

  Task<> run();
  // Passes alerts on to the oldest task or waiting command, which prints them, as soon as there is one.
  Task<> tell_alerts();

 private:
  using Scope = JobSession::Scope;
  // Empty if it is the daemon's own outcome.
  using Answer = std::optional<Outcome>;

  void add_to_audience(Channel& client);
  void tell_untold();
  Task<Answer> answer(Channel& client);
  Task<Answer> answer_places(Channel& client, Json request);
  Task<Answer> answer_status(Channel& client, Json request);
  Task<Answer> answer_report(Channel& client, Json request);
  Task<Answer> answer_drain(Channel& client, Json request);
  Task<Answer> answer_task(Channel& client, Json request);
  Task<Answer> answer_for_path(Channel& client, Json request);
  Task<Answer> answer_for_list(Channel& client, Json request);

  Parts parts_;
  UniqueFd listener_;
  std::list<Channel> clients_;
  // Those of them that print alerts.
  std::list<Channel*> audience_;
};

}  // namespace cistern::daemon
