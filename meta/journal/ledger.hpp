#pragma once

#include <map>
#include <span>

#include "meta/journal/database.hpp"

namespace cistern {

using Records = std::map<Seq, Record>;

// What one change does.
struct Decision {
  Record record;
  std::vector<Effect> effects;
  // Objects in their new state.
  std::vector<Entry> objects;
  // Objects of the backing store that the ledger hears of for the first time, as they were.
  std::vector<Entry> adopted;
};

// The journal's rows, kept by the sequencer and copied to the follower: the undrained records, and for all
// that the job has touched, what it is now and where it has landed on the backing store.
class Ledger {
 public:
  static Result<Ledger> open(const std::filesystem::path& path, size_t memory);

  // Reads the records into memory; a follower calls it on becoming the sequencer.
  void load();
  [[nodiscard]] Seq last_seq() const { return last_seq_; }
  [[nodiscard]] const Records& pending() const { return pending_; }

  [[nodiscard]] std::optional<Entry> object(FileId id) const;
  // Empty if the job has not touched the name. An entry marked removed if it is free.
  [[nodiscard]] std::optional<Entry> named(const Place& place) const;
  [[nodiscard]] bool has_children(FileId directory) const;
  void for_each_name(const std::function<void(const Entry&)>& visit) const;

  // The object's place, stamp and attributes as far as the drain has got; marked removed while it is absent.
  [[nodiscard]] std::optional<Entry> landed(FileId id) const;
  // The path on the backing store of the first of `chain`, whose links stand in for what the ledger lacks.
  [[nodiscard]] Result<std::vector<std::string>> landed_path(FileId id, const Chain& chain = {}) const;
  // The path in the mount, for messages.
  [[nodiscard]] std::string describe(FileId id) const;

  Result<> append(const Decision& decision);
  Result<> confirm(Seq seq);
  Result<> set_landed(const Entry& entry);
  Result<> retire(std::span<const Seq> records);

  // The rows written since the last call.
  Batch take_unreplicated() { return std::exchange(unreplicated_, {}); }
  Database& database() { return database_; }

 private:
  explicit Ledger(Database database) : database_(std::move(database)) {}
  [[nodiscard]] std::optional<Entry> entry_at(const std::string& key) const;
  [[nodiscard]] Entry completed(Entry name) const;
  Result<> write(const Batch& batch);

  Database database_;
  Seq last_seq_ = 0;
  Records pending_;
  Batch unreplicated_;
};

}  // namespace cistern
