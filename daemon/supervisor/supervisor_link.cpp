#include "daemon/supervisor/supervisor_link.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>

#include "fs/fuse/session/descriptor_passing.hpp"

namespace cistern::daemon {

void SupervisorLink::die_with_supervisor() const {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != supervisor_) std::raise(SIGKILL);
}

// These fail only if the supervisor has died, which ends this process too.
void SupervisorLink::hand_over(Held which, int descriptor) const {
  if (descriptor >= 0) std::ignore = send_descriptor(socket_, descriptor, std::to_underlying(which));
}

void SupervisorLink::keep_open(const UniqueFd& socket) const {
  std::ignore = send_descriptor(socket_, socket.get(), kKeepOpen);
}

void SupervisorLink::let_go() const { ::send(socket_.get(), &kLetGo, 1, MSG_NOSIGNAL); }

}  // namespace cistern::daemon
