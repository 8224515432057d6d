#pragma once

#include <array>
#include <csignal>

#include "daemon/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::daemon {

// What terminals and schedulers send to a job. `cistern run` passes each on, and none kills a daemon.
constexpr std::array kJobSignals{SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                 SIGUSR2, SIGALRM, SIGURG,  SIGXCPU};

// Whether it may be a scheduler's word that the job's end is near.
constexpr bool is_warning(int signal) { return signal != SIGHUP && signal != SIGINT && signal != SIGQUIT; }

// Some programs use the same signals for other things, and then run on for days.
constexpr Duration kWarningLasts = 30min;

inline sigset_t job_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : kJobSignals) ::sigaddset(&signals, signal);
  return signals;
}

}  // namespace cistern::daemon
