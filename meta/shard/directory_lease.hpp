#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <set>

#include "meta/model/entry.hpp"
#include "meta/shard/shard.pb.h"
#include "transport/base/time.hpp"

namespace cistern::meta {

// All names of a directory, for any thread.
struct Listing {
  struct Item {
    std::string name;
    FileId id;
    mode_t mode;
  };

  std::vector<Item> items;
  // Until its lease ends, which is before any change in the directory returns.
  std::atomic<bool> is_current = true;
};

// The pages of one directory that this node holds under a lease.
class DirectoryLease {
 public:
  DirectoryLease() = default;
  DirectoryLease(const DirectoryLease&) = delete;
  ~DirectoryLease();

  void add(const Page& page);
  // Up to `limit` entries from `from` on, or nothing if no page covers `from`.
  [[nodiscard]] std::optional<Page> read(const std::string& from, size_t limit) const;
  // The page that it was given with `name` in it, for a name that it covers.
  [[nodiscard]] Page page_around(const std::string& name) const;
  [[nodiscard]] bool covers(const std::string& name) const;
  [[nodiscard]] std::optional<Entry> find(const std::string& name) const;
  // For a busy one: a subdirectory that the sequencer has pinned. Its times and size may since have changed.
  void pin(const Entry& subdirectory) { pinned_[subdirectory.name()] = subdirectory.SerializeAsString(); }
  [[nodiscard]] std::optional<Entry> find_pinned(const std::string& name) const;
  // Takes a later check of an entry that it holds.
  void update(const Entry& entry);
  // Null unless its pages cover the whole directory.
  std::shared_ptr<const Listing> listing();
  [[nodiscard]] size_t size() const { return entries_.size() + pinned_.size(); }

  Instant expiry;
  // See Page.
  bool is_busy = false;
  // Tells it from earlier and later leases.
  uint64_t serial = 0;

 private:
  // The last name of a range; empty for the directory's end.
  using End = std::optional<std::string>;

  // Serialised, which takes half the memory.
  std::map<std::string, std::string> entries_;
  std::map<std::string, std::string> pinned_;
  std::map<std::string, End> covered_;  // disjoint
  // The first names of the pages, and the most entries that one has had.
  std::set<std::string> page_starts_;
  size_t longest_page_ = 1;
  std::shared_ptr<Listing> listing_;
};

}  // namespace cistern::meta
