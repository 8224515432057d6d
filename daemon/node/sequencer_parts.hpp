#pragma once

#include "daemon/coordination/coordinator.hpp"
#include "daemon/node/buffer_parts.hpp"
#include "daemon/node/cluster_parts.hpp"
#include "daemon/node/metadata_parts.hpp"
#include "fs/drain/close_barrier.hpp"
#include "fs/drain/drain.hpp"
#include "fs/drain/drain_service.hpp"
#include "fs/drain/state/journal_pruner.hpp"
#include "fs/overflow/overflow_handover.hpp"
#include "fs/replica/sync_barrier.hpp"
#include "meta/sequencer/journal_queries.hpp"

namespace cistern::daemon {

// All that only the sequencer does, for one term. SequencerHost makes and ends it.
struct SequencerParts {
  SequencerParts(const NodeContext& context, ClusterParts& peers, MetadataParts& metadata,
                 BufferParts& writes)
      : term(peers.cluster),
        journal(metadata.journal),
        sequencer(term, journal, metadata.replication),
        queries(term, journal, metadata.replication),
        replicas(peers.cluster, journal),
        scheduler(term, sequencer, replicas),
        tracker(term, sequencer, replicas),
        handover(term, journal, replicas, scheduler, tracker),
        sync_barrier(term, sequencer, journal, replicas, tracker),
        settings{context.options.drain_limit, context.options.drain_overlap, context.options.drain_streams,
                 context.options.drain_every_seconds.transform(to_duration), context.options.is_unattended},
        upload_scheduler(term, settings),
        pacer(term, journal, replicas, writes.preemption, upload_scheduler, settings),
        coordinator(term, upload_scheduler, pacer, *context.pools.read, context.options.coordinate,
                    context.options.job, settings.overlap),
        interval(peers.cluster, journal, replicas, writes.preemption, settings.interval),
        log(journal, metadata.replication),
        tree(term, journal, context.environment.backing, *context.pools.drain),
        renamer(journal, log, tree),
        stale(term, journal, tree),
        scaffolds(term, journal, metadata.replication, tree, stale),
        dispatcher(term, journal, metadata.replication, tree, stale, upload_scheduler, pacer),
        staging(term, journal, metadata.replication, log, tree, renamer, stale, scaffolds, upload_scheduler,
                dispatcher, pacer),
        unlinked_files(peers.cluster, journal, replicas, tree, renamer, staging, dispatcher),
        conflicts(*peers.alerts, journal, tree, renamer, staging, dispatcher, context.options.job),
        policy(peers.cluster,
               context.options.on_conflict == "hold" ? OnConflict::kHold : OnConflict::kLaterWins),
        check(journal, tree, policy),
        name_steps(peers.cluster, journal, log, tree, renamer, staging, unlinked_files, conflicts, policy,
                   context.settings.links),
        content_steps(peers.cluster, journal, log, tree, renamer, staging, dispatcher, stale, unlinked_files,
                      conflicts, policy),
        builder(context.loop, log, tree, scaffolds, staging, content_steps),
        remover(context.loop, journal, log, tree, unlinked_files),
        publisher(term, journal, log, tree, staging, name_steps, content_steps, builder, remover, policy),
        detector(term, sequencer, journal, tree, metadata.lister),
        rescue(peers.cluster, journal, tree, dispatcher, context.options.job),
        salvage(journal, tree, rescue),
        reclaimer(peers.cluster, journal, log, replicas, tracker, tree, renamer, unlinked_files),
        progress(context.loop),
        demands(context.loop),
        planner(term, sequencer, journal, replicas, tree, staging, writes.preemption, pacer, interval,
                settings.is_unattended),
        manifest(term, sequencer, journal, progress, staging, writes.preemption, peers.job_directory,
                 *context.pools.job, context.options.may_be_requeued),
        sweeper(demands, tree, unlinked_files, stale, scaffolds, writes.spills),
        pruner(
            term, sequencer, journal, metadata.replication, progress, unlinked_files,
            std::min(2 * context.settings.recheck_interval, context.settings.tuning.longest_pruning_delay)),
        writer_recovery(term, sequencer, journal, tracker, tree, stale, sweeper),
        stalls(term, journal, progress, demands, planner, log, tree, rescue, reclaimer),
        runner(term, sequencer, journal, metadata.replication, progress, demands, planner, stalls, sweeper,
               replicas, tracker, log, tree, staging, unlinked_files, check, publisher, rescue, pacer,
               manifest),
        give_up(term, sequencer, journal, progress, demands, planner, runner, log, staging, publisher,
                detector, rescue, salvage),
        close_barrier(term, sequencer, journal, progress, demands, planner, replicas, staging, manifest),
        reporter(peers.cluster, journal, progress, demands, stalls, replicas, log, staging, pacer, interval),
        service(term, journal, progress, demands, planner, sweeper, reporter, replicas, writer_recovery,
                pacer),
        drain(term, sequencer, journal, progress, demands, planner, runner, stalls, give_up, sweeper,
              replicas, scheduler, log, staging, dispatcher, stale, writer_recovery, pacer, interval),
        reconfigurer(term, peers.heartbeats, peers.rejoiner, peers.membership, journal, metadata.replication,
                     sequencer, drain) {}

  Term term;
  Journal& journal;
  Sequencer sequencer;
  JournalQueries queries;

  ReplicaMap replicas;
  ReplicaScheduler scheduler;
  ReplicaTracker tracker;
  OverflowHandover handover;
  SyncBarrier sync_barrier;

  const DrainSettings settings;
  UploadScheduler upload_scheduler;
  Pacer pacer;
  Coordinator coordinator;
  DrainInterval interval;

  PublishLog log;
  BackingTree tree;
  Renamer renamer;
  StaleUploads stale;
  Scaffolds scaffolds;
  UploadDispatcher dispatcher;
  Staging staging;
  OpenUnlinkedFiles unlinked_files;

  Conflicts conflicts;
  ConflictPolicy policy;
  ConflictCheck check;
  NameSteps name_steps;
  ContentSteps content_steps;
  TreeBuilder builder;
  BulkRemover remover;
  Publisher publisher;

  ExternalChangeDetector detector;
  Rescue rescue;
  Salvage salvage;
  Reclaimer reclaimer;

  DrainProgress progress;
  DrainDemands demands;
  BurstPlanner planner;
  DrainManifest manifest;
  Sweeper sweeper;
  JournalPruner pruner;
  WriterRecovery writer_recovery;
  StallHandler stalls;
  BurstRunner runner;
  GiveUp give_up;
  CloseBarrier close_barrier;
  DrainReporter reporter;
  DrainService service;
  Drain drain;

  Reconfigurer reconfigurer;
};

}  // namespace cistern::daemon
