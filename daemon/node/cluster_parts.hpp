#pragma once

#include "daemon/node/node_context.hpp"
#include "meta/cluster/succession.hpp"

namespace cistern {

// This node's link to the others, and its part in who is a member.
struct ClusterParts {
  ClusterParts(const NodeContext& context, std::unique_ptr<Alerts> own_alerts,
               std::unique_ptr<Transport> own_transport, JobDirectory directory, Charter charter)
      : alerts(std::move(own_alerts)),
        transport(std::move(own_transport)),
        rpc(*transport),
        cluster(context.loop, rpc, *alerts, context.premises.self, context.options.peer_timeout()),
        heartbeats(cluster),
        job_directory(std::move(directory)),
        rejoiner(cluster, job_directory, *context.pools.job, std::move(charter)),
        meeting(cluster, job_directory, *context.pools.job, rejoiner),
        succession(cluster, heartbeats, meeting, rejoiner, job_directory, *context.pools.job) {}

  std::unique_ptr<Alerts> alerts;
  std::unique_ptr<Transport> transport;
  Rpc rpc;
  Cluster cluster;
  Heartbeats heartbeats;
  JobDirectory job_directory;
  Rejoiner rejoiner;
  Meeting meeting;
  Succession succession;
};

}  // namespace cistern
