add_library(cistern_meta STATIC
  cluster/cluster.cpp cluster/job_directory.cpp cluster/meeting.cpp cluster/placement.cpp
  journal/database.cpp journal/layout.cpp journal/ledger.cpp journal/replication.cpp journal/rules.cpp
  journal/sequencer.cpp
  shard/lease.cpp shard/names.cpp shard/shard.cpp)
cistern_add_messages(cistern_meta cluster/cluster.proto journal/journal.proto shard/shard.proto)
target_link_libraries(cistern_meta PUBLIC cistern_transport PRIVATE ${RocksDB_LIBRARY} PkgConfig::xxhash)
cistern_compile_by_folder(cistern_meta)
