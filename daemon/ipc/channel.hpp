#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "daemon/ipc/exit_status.hpp"
#include "daemon/ipc/json.hpp"
#include "transport/base/error.hpp"
#include "transport/base/time.hpp"
#include "transport/base/unique_fd.hpp"

// How the `cistern` command talks to a daemon: lines of JSON over a socket. The daemon sends any number of
// {"progress"} lines, then an Outcome.
namespace cistern::daemon {

// `cistern mount` gives the daemon a socket as this descriptor, on which it says whether the mount is ready.
constexpr int kReadyDescriptor = 3;

struct Outcome {
  int status = kDone;
  // With kDone, a remark.
  std::string message;
  // The errno behind a failure to mount.
  int cause = 0;
};

std::string to_line(const Json& json);
Json to_json(const Outcome& outcome);
// Each line of its message, on standard error.
void complain_of(const Outcome& outcome);
// Empty if `line` is something else.
std::optional<Outcome> to_outcome(const Json& line);

// A path in a mount, as JSON, which can't hold any bytes as text.
Json to_json(const std::vector<std::string>& names);
std::optional<std::vector<std::string>> to_names(const Json& path);

class Channel {
 public:
  explicit Channel(UniqueFd socket) : socket_(std::move(socket)) {}

  // Neither blocks: what the socket has no room for is kept for the next call. They return whether the other
  // end is
  // still there.
  [[nodiscard]] bool send(const Json& line);
  [[nodiscard]] bool flush();
  // For progress: dropped while earlier lines wait, so that a client that is stopped gets no backlog.
  [[nodiscard]] bool offer(const Json& line) { return has_unsent() ? flush() : send(line); }
  [[nodiscard]] bool has_unsent() const { return !unsent_.empty(); }
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  // Whether `receive` has a line without reading.
  [[nodiscard]] bool has_line() const { return unread_.contains('\n'); }
  // Empty at the end, and for what is no JSON object. Blocks if the socket does.
  std::optional<Json> receive();
  [[nodiscard]] const UniqueFd& socket() const { return socket_; }
  // Leaves the socket for the process's end to close, so that the other end can wait for that.
  void keep_open() { socket_.release(); }

 private:
  UniqueFd socket_;
  std::string unread_;
  std::string unsent_;
  bool has_ended_ = false;
};

}  // namespace cistern::daemon
