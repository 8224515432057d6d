#pragma once

#include "meta/kv/database.hpp"
#include "meta/shard/shard.pb.h"

namespace cistern::meta {

// A shard's database: the entries of its directories, and the state of every linked file that the job has
// changed. Nobody knows all the names of such a file, so each node keeps that, and lays it over any of them.
class ShardTable {
 public:
  explicit ShardTable(Database database) : database_(std::move(database)) {}

  // Also one that is marked removed. These two give entries as they are stored; readers bring them up to
  // date.
  [[nodiscard]] std::optional<Entry> at(const DentryKey& place) const;
  // Up to `limit` entries that are not, from the name `from` on.
  [[nodiscard]] Page page(FileId directory, const std::string& from, size_t limit) const;
  void bring_up_to_date(Entry& named) const;
  // Gives an entry from the backing store the id of the linked file that it is, or was, a name of.
  void identify(Entry& found) const;

  static void put(Batch& batch, const Entry& entry);
  // These two do nothing if a later change has overtaken it.
  void put_if_newer(Batch& batch, const Entry& entry) const;
  void put(Batch& batch, const Effect& effect);
  Result<> write(Batch batch) { return database_.write(std::move(batch)); }

  // The journal has dropped these rows, or those that its next names from `first` on lack.
  Result<> forget(const ForgetNames& request);
  void erase_pruned(Batch& batch, const DentryKey& first, const History& history) const;
  // Whether a change is so old that it may be a late copy of one that has been forgotten.
  [[nodiscard]] bool is_before_horizon(const Entry& entry) const { return entry.seq() <= horizon_; }
  void when_full(std::function<void()> make_room) { database_.when_full(std::move(make_room)); }
  [[nodiscard]] Result<> health() const { return database_.health(); }

 private:
  [[nodiscard]] std::optional<Entry> linked_file(FileId id) const;

  Database database_;
  bool has_linked_files_ = false;
  Seq horizon_ = 0;
};

}  // namespace cistern::meta
