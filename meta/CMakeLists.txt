add_library(cistern_meta STATIC
  cluster/cluster.cpp cluster/heartbeats.cpp cluster/job_directory.cpp cluster/meeting.cpp cluster/placement.cpp
  cluster/resumption.cpp
  journal/database.cpp journal/government.cpp journal/layout.cpp journal/ledger.cpp journal/ledger_copies.cpp journal/name_rules.cpp
  journal/object_rules.cpp journal/receipt_book.cpp journal/replication.cpp journal/rules.cpp journal/ruling.cpp
  journal/sequencer.cpp journal/sequencer_answers.cpp journal/store_rules.cpp journal/submitter.cpp
  journal/succession.cpp journal/xattrs.cpp
  shard/difference.cpp shard/lease.cpp shard/lock_home.cpp shard/lock_table.cpp shard/names.cpp shard/recheck.cpp shard/rows.cpp
  shard/shard.cpp)
cistern_add_messages(cistern_meta cluster/cluster.proto journal/journal.proto shard/locks.proto shard/shard.proto)
target_link_libraries(cistern_meta PUBLIC cistern_transport PRIVATE ${RocksDB_LIBRARY} PkgConfig::xxhash)
cistern_compile_by_folder(cistern_meta)
