#include "daemon/host/control_endpoint.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <xxhash.h>

#include <fstream>

#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

constexpr int kMaxLinks = 40;

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

constexpr const char* kViewsVariable = "CISTERN_VIEWS";
// A job that is submitted from inside a view inherits the variable, but not the view.
constexpr const char* kViewsJobVariable = "CISTERN_VIEWS_JOB";

std::string scheduler_job() {
  return variable("SLURM_JOB_ID").value_or("") + variable("PBS_JOBID").value_or("") +
         variable("LSB_JOBID").value_or("");
}

}  // namespace

std::vector<std::string> enclosing_views() {
  const std::string job = scheduler_job();
  if (!job.empty() && job != variable(kViewsJobVariable)) return {};
  return split(variable(kViewsVariable).value_or(""), ":");
}

void note_view_entered(const std::string& view) {
  ::setenv(kViewsVariable, fmt::format("{}:{}", view, fmt::join(enclosing_views(), ":")).c_str(), 1);
  ::setenv(kViewsJobVariable, scheduler_job().c_str(), 1);
}

filesystem::path resolve_mount_point(const filesystem::path& path) {
  std::error_code error;
  filesystem::path resolved = filesystem::absolute(path, error);
  for (int links = 0; links < kMaxLinks; ++links) {
    while (resolved.has_relative_path() && (!resolved.has_filename() || resolved.filename() == ".")) {
      resolved = resolved.parent_path();
    }
    const filesystem::path parent = filesystem::weakly_canonical(resolved.parent_path(), error);
    if (!error) resolved = (parent / resolved.filename()).lexically_normal();
    if (resolved.has_relative_path() && !resolved.has_filename()) continue;
    std::array<char, PATH_MAX> target{};
    const ssize_t length = ::readlink(resolved.c_str(), target.data(), target.size());
    if (length < 0) break;
    resolved = resolved.parent_path() / std::string(target.data(), length);
  }
  return resolved;
}

Result<filesystem::path> private_folder(const filesystem::path& parent) {
  filesystem::path folder = parent / fmt::format("cistern-{}", ::geteuid());
  struct stat status{};
  if ((::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || ::lstat(folder.c_str(), &status) != 0) {
    return fail_errno("can't make " + printable(folder.native()));
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & 077U) != 0) {
    return fail(EACCES, "{} is not a directory that only you can use; remove it", printable(folder.native()));
  }
  return folder;
}

std::string key_of(std::string_view text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

Result<ControlEndpoint> ControlEndpoint::of(const filesystem::path& mount_point, std::string_view view,
                                            const filesystem::path& parent) {
  LET(const filesystem::path folder, private_folder(parent));
  return ControlEndpoint(folder /
                         fmt::format("{}{}{}", key_of(mount_point.native()), view.empty() ? "" : "-", view));
}

std::optional<ControlEndpoint> ControlEndpoint::of_roots_daemon(const filesystem::path& mount_point) {
  std::error_code error;
  if (!filesystem::exists(fmt::format("{}/cistern-{}", kRootsEndpoint, ::geteuid()), error))
    return std::nullopt;
  auto found = of(mount_point, {}, kRootsEndpoint);
  return found ? std::optional(std::move(*found)) : std::nullopt;
}

Result<ControlEndpoint> ControlEndpoint::find_shared(const filesystem::path& mount_point) {
  if (auto roots = of_roots_daemon(mount_point); roots && roots->connect()) return std::move(*roots);
  return of(mount_point);
}

std::vector<ControlEndpoint> ControlEndpoint::in_sight(const filesystem::path& mount_point) {
  std::vector<ControlEndpoint> found;
  const auto add = [&](Result<ControlEndpoint> one) {
    if (one) found.push_back(std::move(*one));
  };
  for (const std::string& view : enclosing_views()) add(of(mount_point, view));
  add(of(mount_point));
  if (auto roots = of_roots_daemon(mount_point)) add(std::move(*roots));
  return found;
}

std::vector<ControlEndpoint> ControlEndpoint::in_any_view(const filesystem::path& mount_point) {
  std::vector<ControlEndpoint> found;
  std::error_code error;
  const std::string start = key_of(mount_point.native()) + "-";
  for (const auto& item : filesystem::directory_iterator(private_folder("/tmp").value_or(""), error)) {
    const filesystem::path& file = item.path();
    if (file.native().ends_with(".outcome") && file.filename().native().starts_with(start))
      found.push_back(ControlEndpoint(file.parent_path() / file.stem()));
  }
  return found;
}

std::vector<ControlEndpoint> ControlEndpoint::all() {
  std::vector<ControlEndpoint> found;
  std::error_code error;
  for (const filesystem::path& folder :
       {private_folder("/tmp").value_or(""),
        filesystem::path(fmt::format("{}/cistern-{}", kRootsEndpoint, ::geteuid()))}) {
    for (const auto& item : filesystem::directory_iterator(folder, error)) {
      if (item.path().extension() == ".socket") found.push_back(ControlEndpoint(folder / item.path().stem()));
    }
  }
  return found;
}

Result<ControlEndpoint> ControlEndpoint::find(const filesystem::path& typed) {
  std::error_code error;
  filesystem::path mount_point = filesystem::absolute(typed, error);
  if (!mount_point.has_filename()) mount_point = mount_point.parent_path();
  std::vector<ControlEndpoint> ended;
  // As it was typed first, since resolving it may mean asking a store that hangs.
  for (const bool resolves : {false, true}) {
    if (resolves) mount_point = resolve_mount_point(typed);
    ended.clear();
    for (ControlEndpoint& one : in_sight(mount_point)) {
      if (one.connect()) return std::move(one);
      ended.push_back(std::move(one));
    }
    std::vector<ControlEndpoint> living;
    for (ControlEndpoint& one : in_any_view(mount_point))
      (one.connect() ? living : ended).push_back(std::move(one));
    if (living.size() == 1) return std::move(living.front());
    if (!living.empty()) {
      return fail(EBUSY,
                  "{} of your jobs have a mount of their own on {}; run this inside the one that you mean",
                  living.size(), printable(typed.native()));
    }
  }
  if (ended.empty()) return of(mount_point);
  return std::move(*std::ranges::max_element(ended, {}, [&](const ControlEndpoint& one) {
    return filesystem::last_write_time(one.file("outcome"), error);
  }));
}

std::optional<Channel> ControlEndpoint::connect() const {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_un address = socket_address(file("socket"));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return std::nullopt;
  return Channel(std::move(socket));
}

// A mount's daemons all listen on the socket that the first has made.
std::optional<Channel> ControlEndpoint::reconnect(const Channel& ended) const {
  const auto first_daemon = [](const Channel& channel) {
    ucred peer{};
    socklen_t size = sizeof peer;
    ::getsockopt(channel.socket().get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer.pid;
  };
  auto channel = connect();
  if (channel && first_daemon(*channel) != first_daemon(ended)) channel.reset();
  return channel;
}

std::optional<Outcome> ControlEndpoint::last_outcome() const {
  std::string line;
  std::getline(std::ifstream(file("outcome")), line);
  return to_outcome(Json::parse(line, nullptr, false));
}

Result<> ControlEndpoint::claim() {
  UniqueFd opened(::open(file("outcome").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!opened) return fail_errno("can't make " + file("outcome"));
  if (::flock(opened.get(), LOCK_EX | LOCK_NB) != 0) return fail(EBUSY);
  claimed_ = std::move(opened);
  return {};
}

Result<UniqueFd> ControlEndpoint::listen() const {
  ::unlink(file("socket").c_str());
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const sockaddr_un address = socket_address(file("socket"));
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return fail_errno("can't listen on " + file("socket"));
  }
  return socket;
}

// Only the first line counts, so a reader never finds the file empty.
void ControlEndpoint::record(const Outcome& outcome) const {
  std::ignore = claimed_.write_at(to_line(to_json(outcome)), 0);
}

void ControlEndpoint::release() {
  if (claimed_) ::unlink(file("socket").c_str());
  claimed_ = {};
}

}  // namespace cistern::daemon
