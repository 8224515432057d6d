#pragma once

#include "daemon/node/node_context.hpp"
#include "meta/cluster/membership.hpp"

namespace cistern::daemon {

// This node's link to the others, and its part in who is a member.
struct ClusterParts {
  ClusterParts(const NodeContext& context, std::unique_ptr<Alerts> own_alerts,
               std::unique_ptr<Transport> own_transport, JobDirectory directory, JobConfig config)
      : alerts(std::move(own_alerts)),
        transport(std::move(own_transport)),
        rpc(*transport),
        cluster(context.loop, rpc, *alerts, context.environment.self, context.options.peer_timeout()),
        heartbeats(cluster),
        job_directory(std::move(directory)),
        rejoiner(cluster, job_directory, *context.pools.job, std::move(config)),
        bootstrap(cluster, job_directory, *context.pools.job, rejoiner),
        membership(cluster, heartbeats, bootstrap, rejoiner, job_directory, *context.pools.job) {}

  std::unique_ptr<Alerts> alerts;
  std::unique_ptr<Transport> transport;
  Rpc rpc;
  Cluster cluster;
  Heartbeats heartbeats;
  JobDirectory job_directory;
  Rejoiner rejoiner;
  Bootstrap bootstrap;
  Membership membership;
};

}  // namespace cistern::daemon
