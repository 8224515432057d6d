#include "daemon/metrics_server.hpp"

#include <sys/socket.h>

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>

#include "daemon/report/metrics.hpp"
#include "transport/interfaces.hpp"

namespace cistern {
namespace {

namespace http = boost::beast::http;

constexpr size_t kMostClients = 32;
constexpr Duration kClientPatience = 5s;
constexpr Duration kClientPause = 5ms;

std::string response(std::string_view status, std::string_view body, bool with_body = true) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nAllow: GET, HEAD\r\n"
      "X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
      status, body.size(), with_body ? body : "");
}

}  // namespace

Result<MetricsServer::Socket> MetricsServer::listen(const MountOptions& options) {
  const std::string& typed = options.metrics;
  if (typed.empty()) return Socket();
  const bool is_port = typed.find_first_not_of("0123456789") == std::string::npos;
  auto address = resolve_address(is_port                  ? "127.0.0.1:" + typed
                                 : typed.starts_with(':') ? "127.0.0.1" + typed
                                                          : typed);
  if (!address) return fail(EINVAL, "--metrics: {}", address.error().text());
  Descriptor listener(::socket(address->get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1;
  sockaddr_storage bound{};
  socklen_t length = sizeof bound;
  auto* const generic = reinterpret_cast<sockaddr*>(&bound);
  if (!listener || ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      ::bind(listener.get(), address->get(), address->size()) != 0 ||
      ::listen(listener.get(), kMostClients) != 0 || ::getsockname(listener.get(), generic, &length) != 0) {
    return fail(EINVAL, "--metrics: can't listen on {}: {}; name another, or port 0 for any that is free",
                address->text(), describe_errno(errno));
  }
  return Socket{std::move(listener), SocketAddress(*generic).text()};
}

Task<> MetricsServer::run() {
  while (listener_) {
    co_await loop_.readable(listener_.get());
    Descriptor client(clients_ < kMostClients
                          ? ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)
                          : -1);
    if (client) {
      ++clients_;
      loop_.spawn([this, client = std::move(client)]() -> Task<> {
        co_await converse(client);
        --clients_;
      });
    }
    // The loop is the file system's.
    co_await loop_.sleep(kClientPause);
  }
}

Task<> MetricsServer::converse(const Descriptor& client) {
  const Instant deadline = Clock::now() + kClientPatience;
  http::request_parser<http::empty_body> parser;
  boost::beast::error_code error = http::error::need_more;
  for (std::string unread; error == http::error::need_more;) {
    std::array<char, 4096> block{};
    const ssize_t count = ::recv(client.get(), block.data(), block.size(), 0);
    if (count == 0 || (count < 0 && errno != EAGAIN) || Clock::now() > deadline) co_return;
    if (count < 0) co_await loop_.sleep(kClientPause);
    if (count < 0) continue;
    unread.append(block.data(), count);
    unread.erase(0, parser.put(boost::asio::buffer(unread), error));
  }
  const http::verb method = parser.is_header_done() ? parser.get().method() : http::verb::unknown;
  const std::string target(parser.get().target());
  std::string answer;
  if (!parser.is_header_done()) {
    answer = response("400 Bad Request", "This is no HTTP request, or its header is over 8 KiB.\n");
  } else if (method != http::verb::get && method != http::verb::head) {
    answer = response("405 Method Not Allowed", "Use GET.\n");
  } else if (target.substr(0, target.find('?')) != "/metrics") {
    answer = response("404 Not Found", "The metrics are at /metrics.\n", method == http::verb::get);
  } else {
    const Json status = co_await status_.own();
    answer = response("200 OK", render_metrics(status, recorder_.read_times()), method == http::verb::get);
  }
  for (std::string_view unsent = answer; !unsent.empty() && Clock::now() < deadline;) {
    const ssize_t count = ::send(client.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) co_return;
    if (count < 0) co_await loop_.sleep(kClientPause);
    unsent.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

}  // namespace cistern
