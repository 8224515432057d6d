#pragma once

#include "fs/prefetch/preloader.hpp"
#include "fs/vfs/names/paths.hpp"

namespace cistern {

// Fetches the other small files of a folder in which programs read around.
class FolderFill {
 public:
  FolderFill(Cluster& cluster, Names& names, Reader& reader, const ChunkIndex& index, Preloader& preloader)
      : cluster_(cluster),
        names_(names),
        reader_(reader),
        index_(index),
        preloader_(preloader),
        loads_(cluster.loop()) {}

  Task<> run();

 private:
  // These two give ENOSPC once the cache is full, and E2BIG if programs have read too little for more.
  Async<> fill_after(const Chain& folder, std::string& last_name);
  Async<> fill(const Chain& folder, const Entry& file);
  Task<> await_turn();

  Cluster& cluster_;
  Names& names_;
  Reader& reader_;
  const ChunkIndex& index_;
  Preloader& preloader_;
  Loads loads_;
  bool has_failed_ = false;
};

}  // namespace cistern
