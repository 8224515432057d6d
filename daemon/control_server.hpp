#pragma once

#include <list>

#include "daemon/lifetime.hpp"

namespace cistern {

// Answers the `cistern` command.
class ControlServer {
 public:
  ControlServer(Node& node, const Premises& premises, const Mount& mount, Participation& participation,
                Lifetime& lifetime, Descriptor listener);
  // Clients that still wait learn of the end from the process's own.
  ~ControlServer();

  Task<> run();

 private:
  // Empty if the answer is the daemon's own outcome.
  Task<std::optional<Outcome>> answer(Channel& client);

  Task<Outcome> answer_for_path(Channel& client, bool refreshes, std::optional<Path> path);

  Node& node_;
  const Premises& premises_;
  const Mount& mount_;
  Participation& participation_;
  Lifetime& lifetime_;
  Descriptor listener_;
  std::list<Channel> clients_;
};

}  // namespace cistern
