#pragma once

#include "fs/backing/backing.hpp"
#include "meta/cluster/cluster.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// Finds the mount's objects on the backing store, where they have other paths until their renames drain.
class Locator {
 public:
  using Work = std::function<Result<>(const BackingFile&)>;

  Locator(Cluster& cluster, const Backing& backing, BlockingPool& pool);

  // Runs `work` on a pool thread, perhaps more than once, with the first of `chain`: the version that its
  // base names, or, without a base, the one that the drain has published. A file is opened with `flags`.
  // ESTALE if the store has something else, or if the file changed under `work`.
  // With `any_version`, a file need only be the same one.
  Async<> visit(const AncestorChain& chain, int flags, Work work, bool any_version = false);
  // The store's free space as last heard, so that a slow store delays nobody.
  Async<struct statvfs> space();

 private:
  struct Attempt {
    Path path;
    Fingerprint fingerprint;
    // The drain is changing the file in place, so only its identity counts.
    bool in_flux = false;
    // Nothing but someone else can have changed its ctime.
    bool untouched = false;
    bool afresh = false;
    bool any_version = false;
  };

  [[nodiscard]] Result<> try_at(const Attempt& attempt, const Entry& object, int flags,
                                const Work& work) const;
  Task<> refresh_space();

  Cluster& cluster_;
  const Backing& backing_;
  BlockingPool& pool_;
  Result<struct statvfs> space_;
  bool asking_for_space_ = false;
  AsyncCondVar space_heard_;
};

}  // namespace cistern::fs
