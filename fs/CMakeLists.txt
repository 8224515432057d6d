add_library(cistern_fs STATIC
  backing/backing.cpp backing/backing_file.cpp backing/comparison.cpp backing/copy.cpp backing/file_attributes.cpp backing/hidden_names.cpp
  backing/lister.cpp backing/locator.cpp backing/posix_handle.cpp
  store/locality.cpp store/store.cpp store/tiers.cpp
  cache/admission.cpp cache/catalogue.cpp cache/chunk_catalogue.cpp cache/chunk_index.cpp cache/chunk_placement.cpp
  cache/chunk_promotion.cpp cache/chunk_server.cpp cache/fetcher.cpp cache/fetcher_sources.cpp cache/held_chunks.cpp
  cache/inheritances.cpp cache/peer_reads.cpp cache/read_plan.cpp cache/shelf.cpp cache/source_choice.cpp
  buffer/blob.cpp buffer/buffer.cpp buffer/draft.cpp buffer/partner.cpp buffer/retriever.cpp buffer/sealer.cpp
  buffer/spills.cpp
  rhythm/checkpoint_log.cpp rhythm/period.cpp rhythm/rhythm.cpp rhythm/stream_search.cpp rhythm/write_trace.cpp
  drain/anticipation.cpp drain/custody_handover.cpp drain/overflow.cpp drain/pacer.cpp drain/turns.cpp
  drain/burst_log.cpp drain/bursts.cpp drain/conflicts.cpp drain/copying.cpp drain/custody.cpp drain/drain.cpp drain/drain_burst.cpp
  drain/drain_closing.cpp drain/drain_report.cpp drain/drain_requests.cpp drain/endgame.cpp drain/drain_setbacks.cpp drain/graveyard.cpp drain/hiding.cpp drain/losses.cpp
  drain/observer.cpp drain/orphans.cpp drain/plan.cpp drain/publish_check.cpp drain/publish_content.cpp
  drain/publish_names.cpp drain/publisher.cpp drain/reclaimer.cpp drain/rescue.cpp drain/rescue_folder.cpp drain/settlement.cpp drain/staging.cpp
  drain/store_copies.cpp drain/store_tree.cpp drain/survey.cpp drain/sync_barrier.cpp drain/uploader.cpp
  vfs/attributes.cpp vfs/changes.cpp vfs/directory_cursor.cpp vfs/dormant_inode.cpp vfs/extended_attributes.cpp vfs/files.cpp
  vfs/freshness.cpp vfs/holes.cpp vfs/inode.cpp vfs/inode_table.cpp vfs/inventory.cpp vfs/locks.cpp vfs/paths.cpp
  vfs/originals.cpp vfs/parts.cpp vfs/permissions.cpp vfs/reader.cpp vfs/tree.cpp vfs/writer.cpp vfs/writer_versions.cpp
  prefetch/file_list.cpp prefetch/folder_fill.cpp prefetch/list_finder.cpp prefetch/orderer.cpp prefetch/planner.cpp
  prefetch/preloader.cpp prefetch/upkeep.cpp prefetch/warmer.cpp
  fuse/attribute_operations.cpp fuse/deferred.cpp fuse/device.cpp fuse/directory_operations.cpp
  fuse/file_operations.cpp fuse/lock_operations.cpp fuse/mount.cpp fuse/name_operations.cpp fuse/passthrough.cpp fuse/privilege.cpp fuse/request_threads.cpp)
cistern_add_messages(cistern_fs cache/cache.proto buffer/buffer.proto drain/drain.proto vfs/vfs.proto prefetch/prefetch.proto)
target_link_libraries(cistern_fs PUBLIC cistern_meta PRIVATE PkgConfig::fuse PkgConfig::hwloc PkgConfig::eigen)
cistern_compile_by_folder(cistern_fs)
