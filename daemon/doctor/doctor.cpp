#include "daemon/doctor/doctor.hpp"

#include <spdlog/spdlog.h>

#include <csignal>

#include "daemon/doctor/doctor_checks.hpp"
#include "daemon/options/arguments.hpp"
#include "daemon/startup/process.hpp"
#include "fs/backing/backing.hpp"

namespace cistern::daemon {

int run_doctor(std::span<char*> arguments) {
  DoctorOptions options;
  const auto declare = [&](CLI::App& app) { declare_doctor_options(app, options); };
  if (const auto status = parse_daemon_arguments(declare, arguments)) return *status;
  const MountOptions& mount = options.mount;
  const bool checks_job = !mount.backing.empty();
  // The first of a node's tasks speaks for it, unless the others have been given ranks of their own.
  if (checks_job && mount.launch.local_rank > 0 && mount.rank == mount.launch.rank) return kDone;
  spdlog::set_level(spdlog::level::off);
  std::signal(SIGPIPE, SIG_IGN);
  raise_limits();

  FindingList findings;
  check_node(mount, findings);
  if (checks_job) check_store(mount.backing, findings);
  if (checks_job && mount.nodes > 1 && Backing::open(mount.backing)) {
    if (const auto diagnosis = check_job(mount, findings)) return diagnosis->has_problems() ? kFailed : kDone;
  } else {
    check_own_network(mount, findings);
  }
  fmt::print("{}", options.as_json ? findings.as_json() : findings.as_text());
  return findings.has_problems() ? kFailed : kDone;
}

}  // namespace cistern::daemon
