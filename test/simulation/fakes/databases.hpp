#pragma once

#include <memory>
#include <vector>

#include <rocksdb/env.h>

namespace cistern::simulation {

// File systems in memory for RocksDB. On a disk, the databases of a node take ten descriptors.
class DatabasesInMemory {
 public:
  // Those that are opened afterwards are on the disk again.
  ~DatabasesInMemory();

  // For all that are opened from now on. One for all nodes would be slow, since each of its calls takes
  // longer with more files.
  void begin_file_system();

 private:
  std::vector<std::unique_ptr<rocksdb::Env>> file_systems_;
};

}  // namespace cistern::simulation
