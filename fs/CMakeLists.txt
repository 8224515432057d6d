add_library(cistern_fs STATIC)
cistern_add_unit(cistern_fs backing disk bypass ledger)
cistern_add_unit(cistern_fs cache)
cistern_add_unit(cistern_fs buffer replica overflow)
cistern_add_unit(cistern_fs checkpoint)
cistern_add_unit(cistern_fs drain)
cistern_add_unit(cistern_fs vfs)
cistern_add_unit(cistern_fs prefetch)
cistern_add_unit(cistern_fs fuse)
cistern_add_messages(cistern_fs
  backing/lookup/kept_listings.proto buffer/buffer.proto cache/policy/cache.proto drain/plan/drain.proto prefetch/list/prefetch.proto
  ledger/notes.proto replica/replica.proto vfs/inode/vfs.proto)
target_link_libraries(cistern_fs PUBLIC cistern_meta PRIVATE PkgConfig::fuse PkgConfig::hwloc PkgConfig::eigen)
