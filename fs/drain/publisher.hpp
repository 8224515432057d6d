#pragma once

#include "fs/drain/staging.hpp"

namespace cistern {

// Rewrites a symbolic link that points into the mount, which ends with the job, to point into the backing
// directory.
struct LinkTargets {
  std::filesystem::path mount_point;
  std::filesystem::path backing;

  [[nodiscard]] std::string translate(const std::string& target) const;
};

// Carries out steps on the backing store, one at a time, and notes in the ledger where each object has
// landed. It replaces or removes only what the job saw there; anything else fails with EEXIST, untouched.
// What someone else has deleted holds nothing up. A step that failed may be repeated.
class Publisher {
 public:
  Publisher(Cluster& cluster, Ledger& ledger, const Backing& backing, BlockingPool& pool, Staging& staging,
            LinkTargets links);

  Async<> perform(const Step& step);
  // Gives directories the times that the job saw, and makes the burst durable.
  Async<> finish(const std::map<FileId, FileTime>& directory_times);
  [[nodiscard]] bool has_landed(FileId file) const;
  // Whether the file is there, in a directory that would let this user write it but not replace it.
  [[nodiscard]] bool must_write_in_place(const Entry& file) const;

 private:
  using Work = std::function<Result<>(const BackingFile& directory)>;

  Async<> dispatch(const Step& step, Entry& landed);
  Async<> make(const Step& step, Entry& landed);
  Async<> put(const Step& step, Entry& landed);
  Async<> patch(const Step& step, Entry& landed);
  Async<> move(const Step& step, Entry& landed);
  Async<> hide(Entry& landed);
  Async<> remove(Entry& landed);
  Async<> set_attributes(const Entry& wanted, Entry& landed);

  // Returns false if the source has gone.
  Async<bool> rename(const Place& from, uint64_t identity, const Place& to,
                     const std::optional<Entry>& occupant);
  Async<> in_directory(FileId directory, Work work);
  Async<> restore_directory(FileId directory);
  Task<> unhide(FileId directory);
  Async<> sync_directories();
  [[nodiscard]] std::optional<Entry> present(std::optional<FileId> id) const;
  Result<> mark_absent(std::optional<Entry> landed);

  Cluster& cluster_;
  Ledger& ledger_;
  const Backing& backing_;
  BlockingPool& pool_;
  Staging& staging_;
  LinkTargets links_;
  std::set<FileId> unsynced_;
  bool added_since_sync_ = false;
};

}  // namespace cistern
