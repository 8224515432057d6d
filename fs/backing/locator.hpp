#pragma once

#include "fs/backing/backing.hpp"
#include "meta/shard/shard.hpp"
#include "transport/runtime/blocking_pool.hpp"

namespace cistern {

// Finds the mount's objects on the backing store, where they have other paths until their renames drain.
class Locator final : public ListingSource {
 public:
  Locator(Cluster& cluster, const Backing& backing, BlockingPool& pool);

  // Leaves a directory out of all listings, should it be on the backing store. Blocks.
  void hide(const std::filesystem::path& directory) { hidden_identity_ = backing_.identity_of(directory); }

  // Opens the first of `chain` for reading: the version that its base names, or, without a base, the one that
  // the drain has published. ESTALE if the store has something else.
  Async<BackingFile> open(const Chain& chain);
  // The store's free space as last heard, so that a slow store delays nobody.
  Async<struct statvfs> space();

  Async<> list(const Chain& directory, std::function<void(std::span<const Entry>)> take) override;
  Async<Entry> find(const Chain& directory, const std::string& name) override;

 private:
  [[nodiscard]] Result<BackingFile> open_checked(const Path& path, const Entry& expected, bool changed) const;
  [[nodiscard]] Result<Entry> describe(const BackingFile& directory, const Place& place) const;
  Result<> list_blocking(const BackingFile& directory, FileId id,
                         const std::function<void(std::span<const Entry>)>& take);
  Task<> refresh_space();

  Cluster& cluster_;
  const Backing& backing_;
  BlockingPool& pool_;
  std::optional<uint64_t> hidden_identity_;
  Result<struct statvfs> space_;
  bool asking_for_space_ = false;
  Signal space_heard_;
};

}  // namespace cistern
