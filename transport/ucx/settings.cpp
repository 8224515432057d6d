#include "transport/ucx/settings.hpp"

#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucp/api/ucp_version.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <ranges>

#include "transport/bytes/bytes.hpp"

namespace cistern::transport::ucx {
namespace {

constexpr const char* kRdmaDevices = "/sys/class/infiniband";
// UCX's own buffers for a port's queues take about 70 MiB, and each peer's queue a little more.
constexpr uint64_t kLockedForPort = uint64_t{128} << 20U;

// "a,b" allows those, and "^a,b" all others.
struct AllowList {
  bool excludes;
  std::set<std::string> names;

  explicit AllowList(std::string_view text) : excludes(text == "all" || text.starts_with('^')) {
    if (text == "all") return;
    for (const auto name : std::views::split(text.substr(excludes ? 1 : 0), ',')) {
      if (!name.empty()) names.emplace(name.begin(), name.end());
    }
  }

  [[nodiscard]] std::string text() const {
    return excludes && names.empty() ? "all"
                                     : fmt::format("{}{}", excludes ? "^" : "", fmt::join(names, ","));
  }
};

// Connections are set up over TCP, and UCX insists that their interface has a transport.
std::string with_tcp(std::string_view transports) {
  AllowList list(transports);
  if (list.excludes) list.names.erase("tcp");
  if (!list.excludes) list.names.insert("tcp");
  return list.text();
}

bool allows_rdma(std::string_view transports) {
  const AllowList list(transports);
  const auto& names = list.names;
  if (list.excludes)
    return !names.contains("ib") && !(names.contains("rc") && names.contains("dc") && names.contains("ud"));
  return std::ranges::any_of(names, [](const std::string& name) {
    return name == "ib" || name.contains("rc") || name.contains("dc") || name.contains("ud_") || name == "ud";
  });
}

std::string device_of(const std::string& port) { return port.substr(0, port.find(':')); }

bool is_soft_roce(const std::string& port) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::path(kRdmaDevices) / device_of(port) / "parent", error);
}

}  // namespace

SiteChoice SiteChoice::from_environment() {
  const auto read = [](const char* name) -> std::string {
    const char* const value = std::getenv(name);
    return value == nullptr || *value == '\0' ? "all" : value;
  };
  return {read("UCX_NET_DEVICES"), read("UCX_TLS")};
}

std::set<std::string> find_rdma_ports() {
  std::set<std::string> ports;
  std::error_code error;
  for (const auto& device : std::filesystem::directory_iterator(kRdmaDevices, error)) {
    for (const auto& port : std::filesystem::directory_iterator(device.path() / "ports", error)) {
      std::string state;
      std::getline(std::ifstream(port.path() / "state"), state);
      if (state.ends_with(": ACTIVE"))
        ports.insert(device.path().filename().native() + ":" + port.path().filename().native());
    }
  }
  return ports;
}

std::set<std::string> allowed_ports(std::set<std::string> ports, const SiteChoice& site) {
  if (!allows_rdma(site.transports)) return {};
  const AllowList list(site.devices);
  std::erase_if(ports, [&](const std::string& port) {
    return list.excludes == (list.names.contains(port) || list.names.contains(device_of(port)));
  });
  return ports;
}

Settings choose_settings(const ListenPoint& point, const std::set<std::string>& rdma_ports,
                         const SiteChoice& site, size_t peers) {
  std::set<std::string> devices = point.interfaces;
  devices.insert(rdma_ports.begin(), rdma_ports.end());
  Settings settings{.peers = peers};
  settings.of_context = {
      {"NET_DEVICES", fmt::format("{}", fmt::join(devices, ","))},
      {"TLS", rdma_ports.empty() ? "tcp" : with_tcp(site.transports)},
      // Shared memory loses wake-ups between network namespaces.
      {"SHM_DEVICES", ""},
      {"SOCKADDR_TLS_PRIORITY", "tcp"},
      {"CM_USE_ALL_DEVICES", "y"},
      {"RNDV_THRESH", std::to_string(kSmallestBulk)},
      // A peer that writes could hit a buffer that has been reused since its connection broke.
      {"RNDV_SCHEME", rdma_ports.empty() ? "auto" : "get_zcopy"},
      // Else UCX registers the memory of a middling message, anew each time.
      {"ZCOPY_THRESH", rdma_ports.empty() ? "auto" : "inf"}};
  // UCX's own segments reach a third of TCP's speed.
  settings.of_transports = {{"TCP_TX_SEG_SIZE", "256k"},
                            {"TCP_RX_SEG_SIZE", "256k"},
                            {"TCP_CM_REUSEADDR", "y"},
                            // Else a network that drops packets blocks the loop in `connect`.
                            {"TCP_CONN_NB", "y"},
                            {"TCP_AF_PRIO", point.address.is_ipv6() ? "inet6" : "inet"}};
  // Else it prints tables at the level of logging that `capture_refusals` needs.
  if (UCP_API_VERSION >= UCP_VERSION(1, 14)) settings.of_context["PROTO_INFO"] = "n";
  if (UCP_API_VERSION >= UCP_VERSION(1, 22)) settings.of_context["PRINT_TRANSPORT_TABLES"] = "n";
  // It would only fail, without the hooks that the `cistern` command switches off.
  if (UCP_API_VERSION >= UCP_VERSION(1, 14)) settings.of_context["RCACHE_ENABLE"] = "n";
  // No cap, only UCX's estimate. On links of equal speed it would prefer TCP, or use both.
  if (UCP_API_VERSION >= UCP_VERSION(1, 15) && !rdma_ports.empty())
    settings.of_transports["TCP_MAX_BW"] = "10MBs";
  if (UCP_API_VERSION >= UCP_VERSION(1, 16)) settings.of_transports["TCP_BRIDGE_ENABLE"] = "y";
  // Soft-RoCE may report the end of one queue pair twice, and UCX up to 1.22 then frees it twice. Without the
  // reports, those of closed connections stay until the daemon ends.
  if (std::ranges::any_of(rdma_ports, is_soft_roce)) settings.of_transports["IB_ASYNC_EVENTS"] = "n";
  return settings;
}

bool is_rdma(std::string_view transport) {
  return transport.starts_with("rc_") || transport.starts_with("dc_") || transport.starts_with("ud_");
}

size_t buffers_to_register(const BufferPool& pool) {
  // Any other memory costs a copy.
  constexpr size_t kLeast = 96;
  return std::max(kLeast, pool.region().size() / kBulkSize);
}

Result<> check_locked_memory(size_t rdma_ports, const BufferPool& pool, size_t contexts) {
  // The buffers count anew for each device and context that they are registered with.
  const uint64_t needed = contexts * rdma_ports * (buffers_to_register(pool) * kBulkSize + kLockedForPort);
  // The kernel judges this as it would the registration, privileges included, but touches no page.

  void* const trial = ::mmap(nullptr, needed, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  if (trial != MAP_FAILED) {
    ::munmap(trial, needed);
    return {};
  }
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return fail(ENOMEM,
              "it needs {} MiB of locked memory, and the limit is {} KiB; ask an admin to set `ulimit -l` to "
              "unlimited, for slurmd too",
              needed >> 20U, limit.rlim_cur >> 10U);
}

}  // namespace cistern::transport::ucx
