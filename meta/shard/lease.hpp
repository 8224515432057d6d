#pragma once

#include <map>
#include <optional>

#include "meta/journal/entry.hpp"
#include "meta/shard/shard.pb.h"
#include "transport/runtime/time.hpp"

namespace cistern {

// The pages of one directory that this node holds under a lease.
class Lease {
 public:
  void add(const Page& page);
  // Up to `limit` entries from `from` on, or nothing if no page covers `from`.
  [[nodiscard]] std::optional<Page> read(const std::string& from, size_t limit) const;
  // Takes a later check of an entry that it holds.
  void update(const Entry& entry);
  [[nodiscard]] size_t size() const { return entries_.size(); }

  Instant expiry;

 private:
  // The last name of a range; empty for the directory's end.
  using End = std::optional<std::string>;

  std::map<std::string, Entry> entries_;
  std::map<std::string, End> covered_;  // disjoint
};

}  // namespace cistern
