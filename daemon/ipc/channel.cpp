#include "daemon/ipc/channel.hpp"

#include "daemon/text/words.hpp"

#include <sys/socket.h>

namespace cistern::daemon {

std::string to_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json to_json(const Outcome& outcome) {
  return {{"exit", outcome.status}, {"message", outcome.message}, {"cause", outcome.cause}};
}

void complain_of(const Outcome& outcome) {
  for (const std::string& line : split(outcome.message, "\n")) complain(line);
}

std::optional<Outcome> to_outcome(const Json& line) {
  if (!line.is_object() || !line.contains("exit")) return std::nullopt;
  return Outcome{line.value("exit", 1), line.value("message", ""), line.value("cause", 0)};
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

bool Channel::send(const Json& line) {
  unsent_ += to_line(line);
  return flush();
}

bool Channel::flush() {
  const ssize_t count = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count > 0) unsent_.erase(0, count);
  return count >= 0 || errno == EAGAIN;
}

std::optional<Json> Channel::receive() {
  while (!has_line()) {
    std::array<char, 4096> buffer{};
    const ssize_t count = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    has_ended_ = count == 0 || (count < 0 && errno != EAGAIN) || unread_.size() > size_t{16} << 20U;
    if (count < 0 || has_ended_) return std::nullopt;
    unread_.append(buffer.data(), count);
  }
  const size_t end = unread_.find('\n');
  Json line = Json::parse(unread_.substr(0, end), nullptr, false);
  unread_.erase(0, end + 1);
  if (!line.is_object()) return std::nullopt;
  return line;
}

}  // namespace cistern::daemon
