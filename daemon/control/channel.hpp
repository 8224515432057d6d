#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

#include "daemon/control/options.hpp"
#include "transport/runtime/descriptor.hpp"

// How the `cistern` command finds a mount's daemon and talks to it: lines of JSON over a socket that is named
// after the mount point. The daemon sends any number of {"progress"} lines, then an Outcome.
namespace cistern {

using Json = nlohmann::ordered_json;

// `cistern mount` gives the daemon a socket as this descriptor, on which it says whether the mount is ready.
constexpr int kReadyDescriptor = 3;

struct Outcome {
  int status = kDone;
  std::string message;
};

Json to_json(const Outcome& outcome);
// Empty if `line` is something else.
std::optional<Outcome> to_outcome(const Json& line);

// Absolute and without symbolic links. It never asks the mount itself, which may be hung or dead.
std::filesystem::path resolve_mount_point(const std::filesystem::path& path);
// `parent`/cistern-UID, made if need be, and checked to be this user's alone.
Result<std::filesystem::path> private_folder(const std::filesystem::path& parent);
// Stands for the mount point in file names.
std::string mount_key(const std::filesystem::path& mount_point);

// A path in a mount, as JSON, which can't hold any bytes as text.
Json to_json(const std::vector<std::string>& names);
std::optional<std::vector<std::string>> to_names(const Json& path);

class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  // Never blocks. Returns whether the other end took it.
  [[nodiscard]] bool send(const Json& line) const;
  // Empty at the end, and for what is no JSON object. Blocks if the socket does.
  std::optional<Json> receive();
  [[nodiscard]] const Descriptor& socket() const { return socket_; }
  // Leaves the socket for the process's end to close, so that the other end can wait for that.
  void keep_open() { socket_.release(); }

 private:
  Descriptor socket_;
  std::string unread_;
};

// A mount point's socket, and a file that says how its last daemon ended.
class Rendezvous {
 public:
  static Result<Rendezvous> of(const std::filesystem::path& mount_point);

  // Empty if no daemon listens.
  [[nodiscard]] std::optional<Channel> connect() const;
  [[nodiscard]] std::optional<Outcome> last_outcome() const;

  // For the daemon. EBUSY if another has the mount point.
  Result<> claim();
  Result<Descriptor> listen() const;
  void record(const Outcome& outcome) const;
  void release();

 private:
  explicit Rendezvous(const std::string& stem)
      : socket_path_(stem + ".socket"), outcome_path_(stem + ".outcome") {}

  std::string socket_path_;
  std::string outcome_path_;
  Descriptor claimed_;
};

}  // namespace cistern
