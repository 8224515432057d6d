#pragma once

#include <filesystem>
#include <optional>

#include "daemon/cache/cache_owner.pb.h"
#include "daemon/layer.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::daemon {

// All that a node stores, in a folder of its own inside the one that the user named. One daemon holds it at a
// time. docs/architecture.md describes its contents.
class CacheDirectory {
 public:
  // Makes it if it is missing. Refuses, untouched, a newer format.
  static Result<CacheDirectory> open(const std::filesystem::path& parent, std::optional<uint64_t> size);
  static constexpr std::string_view kName = "cistern-cache";
  // These two need no lock.
  static std::filesystem::path data_in(const std::filesystem::path& parent) {
    return parent / kName / "data";
  }
  static Result<std::optional<CacheOwner>> owner_in(const std::filesystem::path& parent);

  // Empty after a clean end.
  [[nodiscard]] Result<std::optional<CacheOwner>> cache_owner() const {
    return owner_in(path_.parent_path());
  }
  [[nodiscard]] Result<> set_cache_owner(const CacheOwner& cache_owner) const;
  [[nodiscard]] bool has_blobs() const;

  // From now on what was read stays for later jobs.
  [[nodiscard]] Result<> make_lasting() const;
  // Empty unless it has been made lasting.
  [[nodiscard]] std::optional<uint64_t> lasting_id() const;
  [[nodiscard]] bool has_chunks() const;
  // For a default cache, which lasts only so long: see Launch::stay. Empty for any other.
  [[nodiscard]] std::string stay() const;
  [[nodiscard]] Result<> make_lasting_for(const std::string& stay,
                                          const std::filesystem::path& backing) const;
  [[nodiscard]] bool is_of_store(const std::filesystem::path& backing) const;
  // What was read goes at the next `prepare`.
  void end_stay() const;
  // Takes what another cache on the same disk has read, and with it the other's place among the nodes.
  void take_chunks_from(const CacheDirectory& other) const;
  // Notes which of a node's caches has its journal and its writes, which may be this one.
  void point_to(const CacheDirectory& main) const;

  // Removes the blobs that no cache has a link to. EEXIST if some are, or may be, those of another than
  // `main`.
  [[nodiscard]] Result<> sweep_writes(const CacheDirectory& main) const;
  // Removes what is of no use to another daemon, and makes sure that the rest has its folders.
  [[nodiscard]] Result<> prepare() const;
  [[nodiscard]] Result<> prepare_writes() const;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path data() const { return path_ / "data"; }
  // In a further tier: the blobs that another cache has links to.
  [[nodiscard]] std::filesystem::path writes() const { return path_ / "writes"; }
  [[nodiscard]] std::filesystem::path journal() const { return path_ / "journal"; }
  [[nodiscard]] std::filesystem::path shard() const { return path_ / "shard"; }
  // Where a job of one node meets itself.
  [[nodiscard]] std::filesystem::path job() const { return path_ / "job"; }
  [[nodiscard]] std::filesystem::path log() const { return path_ / "cisternd.log"; }
  [[nodiscard]] std::filesystem::path crash_log() const { return path_ / "stderr.log"; }
  [[nodiscard]] const UniqueFd& format_file() const { return format_; }

  [[nodiscard]] uint64_t size() const { return size_; }
  void set_size(uint64_t size) { size_ = size; }
  void set_sized_by_user(bool is_sized_by_user) { is_sized_by_user_ = is_sized_by_user; }
  // The rest is left to metadata and logs.
  static uint64_t size_for_data(uint64_t size) { return size - size / 20; }
  [[nodiscard]] uint64_t size_for_data() const { return size_for_data(size_); }
  // A size that the user has not chosen leaves a fifth of the free space to others, and keeps it so.
  [[nodiscard]] uint64_t headroom() const { return is_sized_by_user_ ? 0 : size_ / 4; }
  [[nodiscard]] size_t memory_per_database() const;

  // Of the metadata's share, what is held back for when the disk is full.
  [[nodiscard]] uint64_t reserve() const { return 4 * memory_per_database(); }

  // Moves all of it out of the way of the next daemon. Returns the folder that it is in then.
  [[nodiscard]] Result<std::filesystem::path> set_aside(std::string_view prefix = "given-up-") const;
  // Takes the journal out. Returns a folder that has the cache as it was.
  [[nodiscard]] Result<std::filesystem::path> set_journal_aside() const;
  // Brings it back from there, without what follows the first damage in its log.
  [[nodiscard]] Result<> salvage_journal(const std::filesystem::path& aside) const;
  // Removes all but the logs, and what lasts or is read by other jobs.
  void clear() const;
  void drop_chunks() const;

 private:
  Result<> lock();
  void remove_data(bool blobs, bool keeps_chunks) const;
  [[nodiscard]] Result<> set_linked_blobs_aside(const std::filesystem::path& aside) const;

  std::filesystem::path path_;
  UniqueFd format_;
  uint64_t size_ = 0;
  bool is_sized_by_user_ = false;
};

}  // namespace cistern::daemon
