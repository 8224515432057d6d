#pragma once

#include "daemon/node/buffer_parts.hpp"
#include "daemon/node/cluster_parts.hpp"
#include "daemon/node/metadata_parts.hpp"
#include "fs/drain/close_barrier.hpp"
#include "fs/drain/drain.hpp"
#include "fs/drain/drain_service.hpp"
#include "fs/overflow/overflow_handover.hpp"
#include "fs/replica/sync_barrier.hpp"
#include "meta/sequencer/journal_queries.hpp"

namespace cistern {

// All that only the sequencer does, for one term. SequencerHost makes and ends it.
struct SequencerParts {
  SequencerParts(const NodeContext& context, ClusterParts& peers, MetadataParts& metadata,
                 BufferParts& writes)
      : term(peers.cluster),
        ledger(metadata.ledger),
        sequencer(term, ledger, metadata.replication),
        queries(term, ledger, metadata.replication),
        replicas(peers.cluster, ledger),
        scheduler(term, sequencer, replicas),
        tracker(term, replicas),
        handover(term, ledger, replicas, scheduler, tracker),
        sync_barrier(term, sequencer, ledger, replicas, tracker),
        settings{context.options.drain_limit, context.options.drain_overlap, context.options.drain_streams},
        turns(term, settings),
        pacer(term, ledger, replicas, writes.endgame, turns, settings),
        log(ledger, metadata.replication),
        tree(term, ledger, context.premises.backing, *context.pools.drain),
        renamer(ledger, log, tree),
        stale(term, ledger, tree),
        staging(term, ledger, metadata.replication, log, tree, renamer, stale, turns, pacer),
        graveyard(peers.cluster, ledger, replicas, tree, renamer, staging),
        conflicts(*peers.alerts, ledger, tree, renamer, staging, context.options.job),
        policy(peers.cluster,
               context.options.on_conflict == "hold" ? OnConflict::kHold : OnConflict::kLaterWins),
        check(ledger, tree, policy),
        name_steps(peers.cluster, ledger, log, tree, renamer, staging, graveyard, conflicts, policy,
                   context.settings.links),
        content_steps(peers.cluster, ledger, log, tree, renamer, staging, stale, graveyard, conflicts,
                      policy),
        publisher(term, ledger, log, tree, staging, name_steps, content_steps, policy),
        observer(term, sequencer, ledger, tree, metadata.lister),
        rescue(peers.cluster, ledger, tree, staging, context.options.job),
        salvage(ledger, tree, rescue),
        reclaimer(peers.cluster, ledger, log, replicas, tracker, tree, renamer, graveyard),
        progress(context.loop),
        demands(context.loop),
        planner(term, sequencer, ledger, replicas, tree, staging, writes.endgame, pacer),
        sweeper(demands, tree, graveyard, stale, writes.spills),
        orphans(term, sequencer, ledger, tracker, tree, stale, sweeper),
        stalls(term, ledger, progress, demands, planner, log, tree, rescue, reclaimer),
        runner(term, sequencer, ledger, metadata.replication, progress, demands, planner, stalls, sweeper,
               replicas, tracker, log, tree, staging, graveyard, check, publisher, rescue, pacer),
        give_up(term, sequencer, ledger, progress, demands, planner, runner, log, staging, publisher,
                observer, rescue, salvage),
        close_barrier(term, sequencer, ledger, progress, demands, planner, replicas, staging),
        reporter(peers.cluster, ledger, progress, demands, stalls, replicas, log, staging, pacer),
        service(term, ledger, progress, demands, planner, sweeper, reporter, replicas, orphans, pacer),
        drain(term, sequencer, ledger, progress, demands, planner, runner, stalls, give_up, sweeper, replicas,
              scheduler, log, staging, stale, orphans, pacer),
        reconfigurer(term, peers.heartbeats, peers.rejoiner, peers.succession, ledger, metadata.replication,
                     sequencer, drain) {}

  Term term;
  Ledger& ledger;
  Sequencer sequencer;
  JournalQueries queries;

  ReplicaMap replicas;
  ReplicaScheduler scheduler;
  ReplicaTracker tracker;
  OverflowHandover handover;
  SyncBarrier sync_barrier;

  const DrainSettings settings;
  Turns turns;
  Pacer pacer;

  BurstLog log;
  StoreTree tree;
  Renamer renamer;
  StaleUploads stale;
  Staging staging;
  Graveyard graveyard;

  Conflicts conflicts;
  ConflictPolicy policy;
  ConflictCheck check;
  NameSteps name_steps;
  ContentSteps content_steps;
  Publisher publisher;

  Observer observer;
  Rescue rescue;
  Salvage salvage;
  Reclaimer reclaimer;

  DrainProgress progress;
  DrainDemands demands;
  BurstPlanner planner;
  Sweeper sweeper;
  Orphans orphans;
  StallHandler stalls;
  BurstRunner runner;
  GiveUp give_up;
  CloseBarrier close_barrier;
  DrainReporter reporter;
  DrainService service;
  Drain drain;

  Reconfigurer reconfigurer;
};

}  // namespace cistern
