#pragma once

#include <list>

#include "daemon/cache/premises.hpp"
#include "daemon/lifecycle/tenants.hpp"
#include "daemon/telemetry/reporting.hpp"
#include "daemon/telemetry/status.hpp"

namespace cistern {

// Answers the `cistern` command.
class ControlServer {
 public:
  struct Parts {
    Node& node;
    const Premises& premises;
    const MountOptions& options;
    Participation& participation;
    Lifetime& lifetime;
    Tenants& tenants;
    StatusReporter& status;
    Reporting& reporting;
    // See View.
    std::vector<std::string> entrances;
  };

  ControlServer(Parts parts, Descriptor listener)
      : parts_(std::move(parts)), listener_(std::move(listener)) {}
  // Clients that still wait learn of the end from the process's own.
  ~ControlServer();

  Task<> run();
  // Passes alerts on to the oldest task or waiting command, which prints them, as soon as there is one.
  Task<> tell_alerts();

 private:
  using Scope = Participation::Scope;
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
  Descriptor listener_;
  std::list<Channel> clients_;
  // Those of them that print alerts.
  std::list<Channel*> audience_;
};

}  // namespace cistern
