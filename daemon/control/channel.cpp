#include "daemon/control/channel.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <xxhash.h>

#include <fstream>

namespace cistern {
namespace fs = std::filesystem;
namespace {

constexpr int kMostLinks = 40;

std::string to_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

}  // namespace

Json to_json(const Outcome& outcome) { return {{"exit", outcome.status}, {"message", outcome.message}}; }

std::optional<Outcome> to_outcome(const Json& line) {
  if (!line.is_object() || !line.contains("exit")) return std::nullopt;
  return Outcome{line.value("exit", 1), line.value("message", "")};
}

Json to_json(const std::vector<std::string>& names) {
  Json path = Json::array();
  for (const std::string& name : names) path.push_back(std::vector<uint8_t>(name.begin(), name.end()));
  return path;
}

std::optional<std::vector<std::string>> to_names(const Json& path) {
  if (!path.is_array()) return std::nullopt;
  std::vector<std::string> names;
  for (const Json& bytes : path) {
    if (!bytes.is_array() || !std::ranges::all_of(bytes, &Json::is_number_unsigned)) return std::nullopt;
    std::string& name = names.emplace_back();
    for (const Json& byte : bytes) name += static_cast<char>(byte.get<uint8_t>());
    if (name.empty() || name == "." || name == ".." || name.contains('/') || name.contains('\0'))
      return std::nullopt;
  }
  return names;
}

fs::path resolve_mount_point(const fs::path& path) {
  std::error_code error;
  fs::path resolved = fs::absolute(path, error);
  for (int links = 0; links < kMostLinks; ++links) {
    while (resolved.has_relative_path() && (!resolved.has_filename() || resolved.filename() == ".")) {
      resolved = resolved.parent_path();
    }
    const fs::path parent = fs::weakly_canonical(resolved.parent_path(), error);
    if (!error) resolved = (parent / resolved.filename()).lexically_normal();
    if (resolved.has_relative_path() && !resolved.has_filename()) continue;
    std::array<char, PATH_MAX> target{};
    const ssize_t length = ::readlink(resolved.c_str(), target.data(), target.size());
    if (length < 0) break;
    resolved = resolved.parent_path() / std::string(target.data(), length);
  }
  return resolved;
}

Result<fs::path> private_folder(const fs::path& parent) {
  fs::path folder = parent / fmt::format("cistern-{}", ::geteuid());
  struct stat status{};
  if ((::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || ::lstat(folder.c_str(), &status) != 0) {
    return fail_errno("can't make " + printable(folder.native()));
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & 077U) != 0) {
    return fail(EACCES, "{} is not a directory that only you can use; remove it", printable(folder.native()));
  }
  return folder;
}

std::string mount_key(const fs::path& mount_point) {
  return fmt::format("{:016x}", XXH3_64bits(mount_point.c_str(), mount_point.native().size()));
}

bool Channel::send(const Json& line) const {
  const std::string text = to_line(line);
  return std::cmp_equal(::send(socket_.get(), text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL),
                        text.size());
}

std::optional<Json> Channel::receive() {
  while (!unread_.contains('\n')) {
    std::array<char, 4096> buffer{};
    const ssize_t count = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0 || unread_.size() > size_t{1} << 20U) return std::nullopt;
    unread_.append(buffer.data(), count);
  }
  const size_t end = unread_.find('\n');
  Json line = Json::parse(unread_.substr(0, end), nullptr, false);
  unread_.erase(0, end + 1);
  if (!line.is_object()) return std::nullopt;
  return line;
}

// Not under $TMPDIR, which differs between a job's script and a shell on the same node.
Result<Rendezvous> Rendezvous::of(const fs::path& mount_point) {
  LET(const fs::path folder, private_folder("/tmp"));
  return Rendezvous(folder / mount_key(mount_point));
}

std::optional<Channel> Rendezvous::connect() const {
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_un address = socket_address(socket_path_);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return std::nullopt;
  return Channel(std::move(socket));
}

std::optional<Outcome> Rendezvous::last_outcome() const {
  std::string line;
  std::getline(std::ifstream(outcome_path_), line);
  return to_outcome(Json::parse(line, nullptr, false));
}

Result<> Rendezvous::claim() {
  Descriptor file(::open(outcome_path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file) return fail_errno("can't make " + outcome_path_);
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) return fail(EBUSY);
  claimed_ = std::move(file);
  return {};
}

Result<Descriptor> Rendezvous::listen() const {
  ::unlink(socket_path_.c_str());
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const sockaddr_un address = socket_address(socket_path_);
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return fail_errno("can't listen on " + socket_path_);
  }
  return socket;
}

// Only the first line counts, so a reader never finds the file empty.
void Rendezvous::record(const Outcome& outcome) const {
  std::ignore = claimed_.write_at(to_line(to_json(outcome)), 0);
}

void Rendezvous::release() {
  if (claimed_) ::unlink(socket_path_.c_str());
  claimed_ = {};
}

}  // namespace cistern
