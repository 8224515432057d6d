#include "daemon/telemetry/metrics_server.hpp"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "daemon/report/metrics.hpp"
#include "transport/rpc/interfaces.hpp"

namespace cistern::daemon {
namespace {

namespace http = boost::beast::http;

constexpr size_t kMaxClients = 32;
constexpr Duration kClientTimeout = 5s;
constexpr Duration kAcceptPause = 5ms;

http::response<http::string_body> response(http::status status, std::string body) {
  http::response<http::string_body> made(status, 11, std::move(body));
  made.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
  made.set(http::field::allow, "GET, HEAD");
  made.set("X-Content-Type-Options", "nosniff");
  made.keep_alive(false);
  made.prepare_payload();
  return made;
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
  UniqueFd listener(::socket(address->get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1;
  sockaddr_storage bound{};
  socklen_t length = sizeof bound;
  auto* const generic = reinterpret_cast<sockaddr*>(&bound);
  if (!listener || ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      ::bind(listener.get(), address->get(), address->size()) != 0 ||
      ::listen(listener.get(), kMaxClients) != 0 || ::getsockname(listener.get(), generic, &length) != 0) {
    return fail(EINVAL, "--metrics: can't listen on {}: {}; name another, or port 0 for any that is free",
                address->text(), describe_errno(errno));
  }
  return Socket{std::move(listener), SocketAddress(*generic).text()};
}

Task<> MetricsServer::run() {
  while (listener_) {
    co_await loop_.readable(listener_.get());
    UniqueFd client(clients_ < kMaxClients
                        ? ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)
                        : -1);
    if (client) {
      ++clients_;
      loop_.spawn([this, client = std::move(client)]() mutable -> Task<> {
        try {
          co_await converse(std::move(client));
        } catch (const std::exception& error) {
          spdlog::debug("a request for metrics has failed: {}", error.what());
        }
        --clients_;
      });
    }
    // The loop is the file system's.
    co_await loop_.sleep(kAcceptPause);
  }
}

Task<> MetricsServer::converse(UniqueFd client) {
  namespace asio = boost::asio;
  boost::beast::tcp_stream stream(co_await asio::this_coro::executor);
  // The family matters only for making a socket.
  stream.socket().assign(asio::ip::tcp::v4(), client.get());
  client.release();
  stream.expires_after(kClientTimeout);
  boost::beast::flat_buffer unread;
  http::request_parser<http::empty_body> parser;
  boost::beast::error_code error;
  co_await http::async_read_header(stream, unread, parser, asio::redirect_error(asio::use_awaitable, error));

  const http::verb method = error ? http::verb::unknown : parser.get().method();
  const std::string target(parser.get().target());
  http::response<http::string_body> answer;
  if (error) {
    answer = response(http::status::bad_request, "This is no HTTP request, or its header is over 8 KiB.\n");
  } else if (method != http::verb::get && method != http::verb::head) {
    answer = response(http::status::method_not_allowed, "Use GET.\n");
  } else if (target.substr(0, target.find('?')) != "/metrics") {
    answer = response(http::status::not_found, "The metrics are at /metrics.\n");
  } else {
    const NodeStatus status = co_await status_.own();
    answer = response(http::status::ok, render_metrics(status, sampler_.read_times()));
  }
  if (method == http::verb::head) answer.body().clear();
  co_await http::async_write(stream, answer, asio::redirect_error(asio::use_awaitable, error));
}

}  // namespace cistern::daemon
