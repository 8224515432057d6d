#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "transport/runtime/error.hpp"
#include "transport/runtime/time.hpp"

namespace CLI {
class App;
}

namespace cistern {

enum ExitStatus : int { kDone = 0, kFailed = 1, kWrongUsage = 2, kDataRemains = 3 };

constexpr uint64_t kSmallestCache = uint64_t{16} << 20U;

// The arguments of `cistern mount`, which it passes on to `cisternd` as they are.
struct MountOptions {
  std::string backing;
  std::string mount_point;
  std::string cache;
  std::optional<uint64_t> cache_size;
  std::string job = "default";
  uint32_t nodes = 1;
  uint32_t rank = 0;
  std::string job_dir;
  std::string listen;
  double peer_timeout_seconds = 10;
  std::optional<double> meet_timeout_seconds;
  double recheck_seconds = 30;
  std::optional<uint32_t> copies;
  std::string fsync = "local";
  std::vector<std::string> without;
  bool read_only = false;
  bool allow_other = false;
  bool no_passthrough = false;
  bool foreground = false;

  [[nodiscard]] uint32_t copies_wanted() const { return copies.value_or(nodes > 1 ? 2 : 1); }
  [[nodiscard]] Duration peer_timeout() const;
  [[nodiscard]] Duration meet_timeout() const;
  [[nodiscard]] Duration recheck_interval() const;
  [[nodiscard]] bool may_use(std::string_view kernel_feature) const;
};

void declare_mount_options(CLI::App& command, MountOptions& options);
// The arguments of `cistern recover`, which starts one `cisternd` for each cache.
struct RecoverOptions {
  std::vector<std::string> caches;
  std::string listen;
  std::optional<double> meet_timeout_seconds;
  bool list = false;
  bool give_up = false;
};

// The first argument of `cisternd` for that.
constexpr std::string_view kRecoverArgument = "--recover";

void declare_recover_options(CLI::App& command, RecoverOptions& options);

// Returns the status to exit with, after help or a one-line complaint; nothing if the program is to go on.
std::optional<int> parse_arguments(CLI::App& app, int argc, char** argv);
std::optional<int> parse_daemon_arguments(MountOptions& options, int argc, char** argv);

std::optional<int> parse_daemon_arguments(RecoverOptions& options, int argc, char** argv);

// The one line on standard error.
void complain(std::string_view message);

}  // namespace cistern
