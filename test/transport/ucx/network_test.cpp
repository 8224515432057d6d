#include "test/catch.hpp"
#include "test/manual_time.hpp"
#include "transport/async/alerts.hpp"
#include "transport/ucx/settings.hpp"

namespace cistern::transport {
namespace {

using Ports = std::set<std::string>;

ucx::Variables context_for(const Ports& ports, const ucx::SiteChoice& site) {
  const ListenPoint point{SocketAddress::parse("10.0.0.1").value(), {"ib0"}};
  return ucx::choose_settings(point, ucx::allowed_ports(ports, site), site, 2).of_context;
}

TEST_CASE("an address of either family is read as it is written") {
  for (const char* text : {"10.0.0.1:7000", "[fd00::1]:7000", "[::1]:0"})
    CHECK(SocketAddress::parse(text).value().text() == text);
  CHECK(SocketAddress::parse("fd00::1").value().text() == "[fd00::1]:0");
  CHECK(HostAndPort::parse(":7000").value().port == 7000);
  for (const char* text : {"", "localhost:1", "10.0.0.1:", "10.0.0.1:65536", "[::1", "[::1]7", "[::1]:x"})
    CHECK_FALSE(SocketAddress::parse(text));
}

TEST_CASE(
    "a site's variables choose among the RDMA ports, and never take away the listening interface or TCP") {
  const Ports ports{"mlx5_0:1", "mlx5_1:1"};
  CHECK(context_for(ports, {}).at("NET_DEVICES") == "ib0,mlx5_0:1,mlx5_1:1");
  CHECK(context_for(ports, {.devices = "mlx5_1:1,eth9"}).at("NET_DEVICES") == "ib0,mlx5_1:1");
  CHECK(context_for(ports, {.devices = "mlx5_0"}).at("NET_DEVICES") == "ib0,mlx5_0:1");
  CHECK(context_for(ports, {.devices = "^mlx5_0:1,ib0"}).at("NET_DEVICES") == "ib0,mlx5_1:1");
  CHECK(context_for(ports, {.devices = "eth0", .transports = "rc"}).at("TLS") == "tcp");
  CHECK(context_for(ports, {.transports = "rc,sm,self"}).at("TLS") == "rc,self,sm,tcp");
  CHECK(context_for(ports, {.transports = "^tcp,ud"}).at("TLS") == "^ud");
  for (const char* without : {"tcp,cuda_copy", "^ib"})
    CHECK(ucx::allowed_ports(ports, {.transports = without}).empty());
  CHECK(context_for(ports, {.transports = "^tcp"}).at("TLS") == "all");
}

TEST_CASE("failures become one alert once they go on, and it ends when they have stopped") {
  ManualTime time(Instant(1h));
  Loop loop;
  Alerts alerts(loop);
  const auto fail_after = [&](Duration pause) {
    time.present += pause;
    alerts.note_failure(Alerts::Kind::kCopy, "cause");
  };
  for (int call = 0; call < 20; ++call) fail_after(1ms);
  fail_after(2min);
  CHECK(alerts.standing().empty());
  for (int attempt = 0; attempt < 5; ++attempt) fail_after(1s);
  CHECK(alerts.standing().contains(Alerts::Kind::kCopy));
  CHECK(alerts.take_untold() == std::vector<std::string>{"cause"});
  fail_after(1s);
  CHECK(alerts.take_untold().empty());
  time.present += 2min;
  CHECK(alerts.standing().empty());
}

}  // namespace
}  // namespace cistern::transport
