#include "tools/cistern/process/task_session.hpp"

#include "daemon/options/places.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <fstream>

#include "daemon/status/progress.hpp"
#include "daemon/text/words.hpp"
#include "tools/cistern/client/client.hpp"

namespace cistern::cli {
namespace {

constexpr int kTimeoutForWarningMs = 2000;

// Held by the task that starts the daemon, which leaves in it why that has failed. Else each of the others
// would try in its turn, and wait as long.
class StartLock {
 public:
  explicit StartLock(std::string path)
      : path_(std::move(path)), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
    while (::flock(file_.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  }

  [[nodiscard]] std::optional<Outcome> failure_meanwhile() const {
    std::string text;
    std::getline(std::ifstream(path_), text);
    const Json line = Json::parse(text, nullptr, false);
    return line.is_object() && line.value("at", int64_t{0}) > asked_ ? to_outcome(line) : std::nullopt;
  }

  void note_failure(const Outcome& outcome) const {
    Json line = to_json(outcome);
    line["at"] = file_time_now();
    std::ignore = file_.write_at(to_line(line), 0);
  }

 private:
  FileTime asked_ = file_time_now();
  std::string path_;
  UniqueFd file_;
};

// Until it has asked, the kernel takes the mount point for root's, and so refuses all changes in it. It drops
// an answer that an invalidation has overtaken, and then still has no times for it.
void introduce_to_kernel(const std::filesystem::path& mount_point) {
  constexpr int kMaxTries = 1000;
  struct statx known{};
  const auto look = [&](int how) {
    return ::statx(AT_FDCWD, mount_point.c_str(), how, STATX_BASIC_STATS, &known) == 0;
  };
  for (int tries = 0; tries < kMaxTries && look(0) && look(AT_STATX_DONT_SYNC) && known.stx_ctime.tv_sec == 0;
       ++tries)
    continue;
}

}  // namespace

std::expected<TaskSession, Outcome> TaskSession::begin(const MountOptions& options, const Words& own) {
  const Words outer = enclosing_views();
  const std::string view = key_of(fmt::format(
      "{}/{}/{}", options.task_group, resolve_mount_point(options.backing).native(), fmt::join(outer, ":")));
  const auto in_view = ControlEndpoint::of(resolve_mount_point(options.mount_point), view);
  if (!in_view) return std::unexpected(Outcome{kFailed, in_view.error().text()});
  const StartLock lock(in_view->file("start"));
  if (const auto failure = lock.failure_meanwhile()) return std::unexpected(*failure);

  // Inside a view, no setuid helper works.
  const bool needs_view = options.in_place || !outer.empty() || in_view->connect();
  auto session = begin_in(needs_view ? view : "", options, own);
  // Two jobs on one node may well both say /tmp/data.
  if (!session && session.error().cause == EADDRINUSE && !needs_view) session = begin_in(view, options, own);
  if (!session) lock.note_failure(session.error());
  return session;
}

std::expected<TaskSession, Outcome> TaskSession::begin_in(const std::string& view,
                                                          const MountOptions& options, Words arguments) {
  const auto mount_point = resolve_mount_point(options.mount_point);
  auto endpoint =
      view.empty() ? ControlEndpoint::find_shared(mount_point) : ControlEndpoint::of(mount_point, view);
  if (!endpoint) return std::unexpected(Outcome{kFailed, endpoint.error().text()});
  TaskSession session(std::move(*endpoint), mount_point, view);
  auto joined = session.join(options);
  if (!joined) {
    arguments.emplace_back("--for=tasks");
    if (!view.empty()) arguments.push_back("--view=" + view);
    const Outcome started = start_daemon(std::move(arguments));
    if (started.status != kDone) return std::unexpected(started);
    complain_of(started);
    session.endpoint_ = ControlEndpoint::of(mount_point, view).value_or(std::move(session.endpoint_));
    joined = session.join(options);
  }
  if (!joined) joined = {kFailed, "the daemon ended as soon as it had started; see `cistern doctor`"};
  if (joined->status != kDone) return std::unexpected(*joined);
  return session;
}

std::optional<Outcome> TaskSession::join(const MountOptions& options) {
  request_ = {{"command", "task"},
              {"read_only", options.read_only},
              {"group", key_of(options.task_group)},
              {"allocation", key_of(options.launch.allocation)},
              {"backing", key_of(resolve_mount_point(options.backing).native())}};
  daemon_ = endpoint_.connect();
  const auto answer = daemon_ && daemon_->send(request_) ? daemon_->receive() : std::nullopt;
  if (!answer) return std::nullopt;
  if (const auto refusal = to_outcome(*answer)) return refusal;
  const Json asked = places_of(options);
  for (const auto& [option, place] : asked.items()) {
    if (answer->value("places", Json::object()).value(option, Json()) != place)
      complain(
          option +
          " is ignored: this command shares a mount that is there already; give another --job for its own");
  }
  for (const std::string& path : answer->value("entrances", Words())) {
    if (!namespace_paths_.emplace_back(::open(path.c_str(), O_RDONLY | O_CLOEXEC)))
      return Outcome{kFailed,
                     fail_errno("can't get at the mount's namespace through " + path).error().text()};
  }
  return Outcome{};
}

Result<> TaskSession::enter() const {
  // By its name, since it may be under the mount.
  std::error_code error;
  const auto directory = std::filesystem::current_path(error);
  if (namespace_paths_.empty() && directory != mount_point_) return {};
  for (const UniqueFd& entrance : namespace_paths_) {
    if (::setns(entrance.get(), 0) != 0) return fail_errno("can't enter the mount's namespace");
  }
  introduce_to_kernel(mount_point_);
  if (::chdir(directory.c_str()) != 0)
    return fail_errno("can't go back to the working directory " + printable(directory.native()));
  if (!view_.empty()) note_view_entered(view_);
  return {};
}

void TaskSession::introduce() {
  std::ignore = daemon_->send(request_);
  if (has_warned_) std::ignore = daemon_->send({{"warning", true}});
}

std::optional<Json> TaskSession::receive() {
  auto line = daemon_->receive();
  if (line) ProgressBar().show(*line);
  auto successor = line ? std::nullopt : endpoint_.reconnect(*daemon_);
  if (!successor) return line;
  daemon_ = std::move(successor);
  introduce();
  return Json::object();
}

bool TaskSession::listen_until(int descriptor, MountWatch& mount) {
  for (;;) {
    while (daemon_->has_line()) receive();
    std::array<pollfd, 3> watched{
        {{descriptor, POLLIN, 0}, {daemon_->socket().get(), POLLIN, 0}, {mount.descriptor(), POLLPRI, 0}}};
    ::poll(watched.data(), daemon_->has_ended() ? 1 : watched.size(), -1);
    if (watched[2].revents != 0 && has_lost(mount)) return false;
    if (watched[0].revents != 0) return true;
    if (watched[1].revents != 0) receive();
  }
}

void TaskSession::warn() {
  has_warned_ = true;
  const auto is_readable = [this] {
    pollfd socket{daemon_->socket().get(), POLLIN, 0};
    return daemon_->has_line() || ::poll(&socket, 1, kTimeoutForWarningMs) > 0;
  };
  std::ignore = daemon_->send({{"warning", true}});
  while (is_readable()) {
    if (const auto line = receive(); !line || line->contains("warned")) return;
  }
}

Outcome TaskSession::end(bool succeeded) {
  namespace_paths_.clear();
  const Json ending{{"succeeded", succeeded}};
  std::ignore = daemon_->send(ending);
  Outcome drained;
  const Outcome last = await_outcome(
      *daemon_, endpoint_,
      [&](const Json& line) { drained = to_outcome(line.value("drained", Json())).value_or(drained); },
      [&] {
        introduce();
        std::ignore = daemon_->send(ending);
      });
  return last.status != kDone || (drained.status == kDone && !last.message.empty()) ? last : drained;
}

}  // namespace cistern::cli
