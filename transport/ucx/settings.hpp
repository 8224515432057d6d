#pragma once

#include <map>
#include <optional>

#include "transport/bytes/bytes.hpp"
#include "transport/rpc/interfaces.hpp"

// How UCX is set up. A site's UCX_* variables are meant for MPI, so they count only where Cistern has no
// setting of its own, and in the choice of RDMA devices and transports. CISTERN_UCX_* beats both:
// the `cistern` command copies those to UCX_* before UCX loads.
namespace cistern::transport::ucx {

// Values by the names of UCX's variables, without the prefix.
using Variables = std::map<std::string, std::string>;

struct Settings {
  // For UCX's transports and its connection manager. They hold for the whole process.
  Variables of_transports;
  // For one context.
  Variables of_context;
  size_t peers = 1;
};

// What the site has set.
struct SiteChoice {
  std::string devices = "all";
  std::string transports = "all";

  static SiteChoice from_environment();
};

// The active ports of this node's RDMA devices, such as "mlx5_0:1".
std::set<std::string> find_rdma_ports();
// Those of `ports` that the site allows. Naming only other interfaces leaves none, as it does for MPI.
std::set<std::string> allowed_ports(std::set<std::string> ports, const SiteChoice& site);

// Without `rdma_ports`, for TCP alone.
Settings choose_settings(const ListenPoint& point, const std::set<std::string>& rdma_ports,
                         const SiteChoice& site, size_t peers);

// Whether a transport of that name, such as "rc_mlx5", needs registered memory.
bool is_rdma(std::string_view transport);

size_t buffers_to_register(const BufferPool& pool);
// Fails with the limit and its remedy. UCX itself would find out only later, and then retry for ever.
Result<> check_locked_memory(size_t rdma_ports, const BufferPool& pool, size_t contexts);

}  // namespace cistern::transport::ucx
