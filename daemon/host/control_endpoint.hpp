#pragma once

#include <filesystem>

#include "daemon/ipc/channel.hpp"

// How the `cistern` command finds a mount's daemon: by files that are named after the mount point.
namespace cistern::daemon {

// Absolute and without symbolic links. It never asks the mount itself, which may be hung or dead.
std::filesystem::path resolve_mount_point(const std::filesystem::path& path);
// `parent`/cistern-UID, made if need be, and checked to be this user's alone.
Result<std::filesystem::path> private_folder(const std::filesystem::path& parent);
// Stands for a path, or any text, in file names.
std::string key_of(std::string_view text);

// In a command of `cistern run`: the views that it is inside, innermost first. A view is a mount namespace
// with one mount of Cistern's that only its job sees.
std::vector<std::string> enclosing_views();
// For the programs that this process starts.
void note_view_entered(const std::string& view);

// Where a daemon that root has started is found. A job may have a /tmp of its own.
constexpr const char* kRootsEndpoint = "/run";

// A mount point's socket, and a file that says how its last daemon ended.
class ControlEndpoint {
 public:
  // Not under $TMPDIR, which differs between a job's script and a shell on the same node.
  static Result<ControlEndpoint> of(const std::filesystem::path& mount_point, std::string_view view = {},
                                    const std::filesystem::path& parent = "/tmp");
  // For a command: that of the daemon which the user means, or else of the last one that was there.
  static Result<ControlEndpoint> find(const std::filesystem::path& typed);

  // Those that a mount there could have, if this process sees it. It is much quicker than `find`.
  static std::vector<ControlEndpoint> in_sight(const std::filesystem::path& mount_point);

  // Of all the user's mounts on this machine, and of some that have ended.
  static std::vector<ControlEndpoint> all();

  // That of a mount which all of the node sees, whoever has started it.
  static Result<ControlEndpoint> find_shared(const std::filesystem::path& mount_point);

  // Empty if no daemon listens.
  [[nodiscard]] std::optional<Channel> connect() const;
  // The same, but only to a successor of the daemon that was at the other end of `ended`.
  [[nodiscard]] std::optional<Channel> reconnect(const Channel& ended) const;
  [[nodiscard]] std::optional<Outcome> last_outcome() const;
  // A further file that belongs to it.
  [[nodiscard]] std::string file(std::string_view extension) const {
    return fmt::format("{}.{}", stem_, extension);
  }

  // For the daemon. EBUSY if another has the mount point.
  Result<> claim();
  [[nodiscard]] const UniqueFd& claimed() const { return claimed_; }
  void inherit_claim(UniqueFd claimed) { claimed_ = std::move(claimed); }
  Result<UniqueFd> listen() const;
  void record(const Outcome& outcome) const;
  void release();

 private:
  explicit ControlEndpoint(std::string stem) : stem_(std::move(stem)) {}
  static std::optional<ControlEndpoint> of_roots_daemon(const std::filesystem::path& mount_point);

  static std::vector<ControlEndpoint> in_any_view(const std::filesystem::path& mount_point);

  std::string stem_;
  UniqueFd claimed_;
};

}  // namespace cistern::daemon
