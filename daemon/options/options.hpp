#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "daemon/ipc/exit_status.hpp"
#include "daemon/launcher/launch.hpp"
#include "transport/base/error.hpp"
#include "transport/base/time.hpp"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace cistern::daemon {

constexpr uint64_t kSmallestCache = uint64_t{16} << 20U;
constexpr std::string_view kNamelessJob = "default";
constexpr uint32_t kMaxNodes = 4096;
constexpr size_t kMaxCaches = 16;
constexpr double kUsualOverlap = 0.1;
constexpr double kUsualRecheckSeconds = 30;

// Set in the processes that `cistern start` leaves running.
constexpr const char* kStepVariable = "CISTERN_STEP";

// What a mount lasts for, besides until `cistern unmount`.
enum class MountScope {
  kUntilSignal,
  // Of `cistern run`.
  kTasks,
  // Of `cistern start`: after SIGTERM, until the job has no other process on the node.
  kJob,
};

struct CacheOption {
  // Empty for the default.
  std::string folder;
  std::optional<uint64_t> size;
};

// The arguments of `cistern mount`, `run` or `start`, which pass them on to `cisternd` as they are.
struct MountOptions {
  std::string backing;
  std::string mount_point;
  // At least one.
  std::vector<CacheOption> caches{1};
  std::string scratch;
  std::string job{kNamelessJob};
  // The same in each restart of the job.
  std::string lineage{kNamelessJob};
  // For `cistern run` in a job that Slurm may requeue: its names so far, the latest first.
  bool may_be_requeued = false;
  std::vector<std::string> earlier_jobs;
  // Whether that job, if it is dead, is another step or attempt of this one's allocation.
  [[nodiscard]] bool is_earlier_attempt(const std::string& other) const;
  // It is the recovery of such an attempt, which nobody has asked for.
  bool is_unattended = false;
  uint32_t nodes = 1;
  uint32_t rank = 0;
  std::string job_dir;
  std::string listen;
  double peer_timeout_seconds = 10;
  std::optional<double> meet_timeout_seconds;
  double recheck_seconds = kUsualRecheckSeconds;
  std::optional<uint32_t> copies;
  std::string failure_domain;
  std::string fsync = "local";
  std::string on_conflict = "later";
  std::string read_source = "auto";
  std::optional<double> drain_every_seconds;
  std::optional<double> drain_limit;
  double drain_overlap = kUsualOverlap;
  std::optional<uint32_t> drain_streams;
  // These two are absolute.
  std::string coordinate;
  std::string report;
  std::string metrics;
  bool no_recording = false;
  std::vector<std::string> without;
  bool read_only = false;
  bool allow_other = false;
  bool no_passthrough = false;
  bool no_fill = false;
  bool foreground = false;
  bool in_place = false;
  bool quiet = false;
  // Of the task alone; every daemon answers the library.
  bool bypass = false;
  std::string user;
  std::set<unsigned> cpus;
  std::optional<size_t> workers;
  std::string launcher;
  MountScope scope = MountScope::kUntilSignal;
  // The same for the tasks that share a daemon. Several nodes may be on one machine.
  std::string task_group;
  // If the mount is to be in a view of its own.
  std::string view;
  // Where one `cistern run` covers several directories: this one's number from 1, the others, and what their
  // default caches have in common.
  uint32_t place = 1;
  std::vector<std::string> other_places;
  std::string budget;
  // What the user should hear of the options and the environment.
  std::vector<std::string> remarks;
  // With what the options say instead.
  Launch launch;

  [[nodiscard]] uint32_t copies_wanted() const { return copies.value_or(nodes > 1 ? 2 : 1); }
  [[nodiscard]] Duration peer_timeout() const;
  [[nodiscard]] Duration meet_timeout() const;
  [[nodiscard]] Duration recheck_interval() const;
  [[nodiscard]] bool may_use(std::string_view kernel_feature) const;
};

enum class Starter { kMount, kRun, kStart, kAny };

void declare_mount_options(CLI::App& command, MountOptions& options, Starter starter);
void declare_launcher_option(CLI::App& command, std::string& launcher);
void declare_user_option(CLI::App& command, std::string& user);

struct RoomOptions {
  bool make_room = false;
  bool force = false;
};
// Returns --make-room.
CLI::Option* declare_room_options(CLI::App& command, RoomOptions& options);

// The arguments of `cistern recover`, which starts one `cisternd` for each cache.
struct RecoverOptions {
  std::vector<std::string> caches;
  std::string scratch;
  std::string listen;
  std::optional<double> meet_timeout_seconds;
  bool list = false;
  bool give_up = false;
  bool is_unattended = false;
  RoomOptions room;
};

// The first argument of `cisternd` for that, and for `cistern doctor`.
constexpr std::string_view kRecoverArgument = "--recover";
constexpr std::string_view kDoctorArgument = "--doctor";

void declare_recover_options(CLI::App& command, RecoverOptions& options);

struct DoctorOptions {
  MountOptions mount;
  bool as_json = false;
};

void declare_doctor_options(CLI::App& command, DoctorOptions& options);

}  // namespace cistern::daemon
