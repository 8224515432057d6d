#pragma once

#include "fs/backing/lookup/locator.hpp"
#include "meta/shard/listing_source.hpp"

namespace cistern::fs {

// Turns the backing store's names into entries.
class Lister final : public ListingSource {
 public:
  // With `tidies`, it removes the hidden files of dead jobs that it comes across.
  Lister(Cluster& cluster, const Backing& backing, Locator& locator, BlockingPool& pool, bool tidies);

  // Leaves a directory out of all listings, should it be on the backing store. Blocks.
  void hide(const std::filesystem::path& directory) {
    hidden_identities_ = backing_.identities_of(directory);
  }

  Async<Entry> list(const AncestorChain& directory, bool thorough, std::optional<size_t> most,
                    Take take) override;
  Async<Entry> find(const AncestorChain& directory, const std::string& name) override;

 private:
  using Stat = Result<Entry> (BackingFile::*)(const std::string&) const;

  Async<> visit(const AncestorChain& directory, Locator::Work work);
  [[nodiscard]] Result<Entry> describe(const BackingFile& directory, const AncestorChain& chain,
                                       const std::string& name, Stat stat) const;

  Cluster& cluster_;
  const Backing& backing_;
  Locator& locator_;
  BlockingPool& pool_;
  bool tidies_;
  Semaphore listings_;
  std::set<uint64_t> hidden_identities_;
};

}  // namespace cistern::fs
