#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "meta/cluster/placement.hpp"
#include "meta/journal/records.hpp"
#include "meta/kv/database.hpp"

namespace cistern::meta {

// What one change does.
struct Mutation {
  // 0 if it does nothing.
  Seq seq = 0;
  // Absent if it leaves the drain nothing to do.
  std::optional<Record> record;
  // An earlier record that it confirms.
  Seq confirms = 0;
  // Earlier ones that are never to be published.
  std::vector<Seq> cancels;
  std::vector<Effect> effects;
  // Objects in their new state.
  std::vector<Entry> objects;
  // Objects of the backing store that the journal hears of for the first time, as they were.
  std::vector<Entry> adopted;
  // Objects as they now are on the backing store, through no step of the drain.
  std::vector<Entry> published;
  // Names of linked files that are new, have moved or have gone.
  std::vector<Entry> links;
};

// The journal's rows, kept by the sequencer and copied to the follower: the undrained records, and for all
// that the job has touched, what it is now and where it has been published on the backing store.
class Journal {
 public:
  static Result<Journal> open(const std::filesystem::path& path, size_t memory);

  // Reads the records into memory; a follower calls it on becoming the sequencer.
  void load();
  [[nodiscard]] Seq last_seq() const { return last_seq_; }
  // The same on a follower.
  [[nodiscard]] Seq stored_last_seq() const;
  // The last record that an `fsync` has covered. Empty in a journal from before that was noted.
  [[nodiscard]] std::optional<Seq> synced_seq() const;
  // `missed` are the records whose bytes are on no disk.
  Result<> note_synced(Seq upto, const std::set<Seq>& missed);
  // The homes have had all changes up to this record, so a new sequencer need not tell them again.
  [[nodiscard]] Seq visible_seq() const;
  Result<> note_visible(Seq upto);
  [[nodiscard]] const Records& pending() const { return pending_; }
  // How many names this daemon has seen lose their object.
  [[nodiscard]] uint64_t displacements() const { return displacements_; }

  [[nodiscard]] std::optional<Entry> object(FileId id) const;
  // Empty if the job has not touched the name. An entry marked removed if it is free.
  [[nodiscard]] std::optional<Entry> named(const DentryKey& place) const;
  // The same for a name whose object is known.
  [[nodiscard]] Entry completed(Entry name) const;
  // From any thread. False after an error.
  [[nodiscard]] bool is_untouched(const DentryKey& place) const;
  [[nodiscard]] bool has_children(FileId directory) const;
  // Up to `limit` that the job has touched, from `from` on.
  [[nodiscard]] std::vector<Entry> names_in(FileId directory, const std::string& from, size_t limit) const;
  [[nodiscard]] std::vector<Entry> linked_files() const;
  void for_each_name(const std::function<void(const Entry&)>& visit) const;
  // The first name that the linked file has, or has had, that `wanted` accepts. Its id is the name's link.
  [[nodiscard]] std::optional<Entry> find_link(FileId file,
                                               const std::function<bool(const Entry&)>& wanted) const;
  void for_each_link(FileId file, const std::function<void(const Entry&)>& visit) const;
  [[nodiscard]] uint32_t count_names(FileId linked_file) const;
  // Whether any undrained record changes the object itself.
  [[nodiscard]] bool is_draining(FileId id) const { return draining_.contains(id); }

  // The object's place, fingerprint and attributes as far as the drain has got; marked removed while it is
  // absent.
  [[nodiscard]] std::optional<Entry> published(FileId id) const;
  // The path on the backing store of the first of `chain`, whose links stand in for what the journal lacks.
  [[nodiscard]] Result<std::vector<std::string>> published_path(FileId id,
                                                                const AncestorChain& chain = {}) const;
  // Whether the drain may be about to change that path.
  [[nodiscard]] bool may_move(const Entry& published, const AncestorChain& chain) const;
  // Where the file's bytes are on the backing store: under any of its names, or under the hidden name that
  // keeps it open.
  [[nodiscard]] std::optional<Entry> backing_location(FileId file) const;
  // Hidden names for files that have been deleted but are still open.
  [[nodiscard]] std::optional<Entry> unlinked_name(FileId file) const;
  [[nodiscard]] std::vector<Entry> unlinked_names() const;
  [[nodiscard]] bool has_unlinked_names() const;
  // The fingerprint that an entry from before the drain copied its directory has now.
  [[nodiscard]] Fingerprint fingerprint_after_copies(const Entry& entry) const;
  // The path in the mount, or the last that it had.
  [[nodiscard]] std::vector<std::string> path(FileId id) const;
  // The same, for messages.
  [[nodiscard]] std::string describe(FileId id) const;

  // The epoch in which this journal was last known to be whole. Number 0 if it is not.
  [[nodiscard]] Epoch epoch() const;
  Result<> set_epoch(const Epoch& epoch);
  static bool is_epoch_row(std::string_view key);

  // `batch` is written with it, all or nothing.
  Result<> append(const Mutation& mutation, Batch batch = {});
  Result<> confirm(Seq seq);
  Result<> note_fate(const Confirm& report);
  Result<> set_published(const Entry& entry);
  static void put_published(Batch& batch, const Entry& entry);
  static void erase_published(Batch& batch, FileId id);
  // One that is marked removed is forgotten.
  Result<> set_unlinked_name(const Entry& entry);
  // The drain has moved `top` by copying it. `copies` are as `copy_tree` gives them.
  Result<> note_copies(FileId top, std::span<const std::pair<Entry, Fingerprint>> copies);
  Result<> retire(std::span<const Seq> records, const Batch& batch = {});

  // For the rows of other tables, which are replicated with the rest.
  Result<> write(Batch batch);
  // Whether there is a node that may need the rows.
  void set_replicated(bool is_replicated) { is_replicated_ = is_replicated; }

  // The rows written since the last call, in encoded batches that each fit in a message.
  std::vector<std::string> take_unreplicated();
  Database& database() { return database_; }
  [[nodiscard]] const Database& database() const { return database_; }

 private:
  explicit Journal(Database database) : database_(std::move(database)) {}
  [[nodiscard]] std::optional<Entry> entry_at(const std::string& key) const;
  [[nodiscard]] std::optional<Seq> seq_in(char table) const;
  [[nodiscard]] bool has_rows(char table) const;
  void put_name(Batch& batch, const Entry& entry) const;
  void keep_for_follower(const Batch& batch);
  void forget(std::span<const Seq> records);
  Result<> replace(const Record& record);
  void count_draining(const Records::Outline& record, int change);

  Database database_;
  Seq last_seq_ = 0;
  uint64_t displacements_ = 0;
  Records pending_;
  boost::unordered_flat_map<FileId, int> draining_;
  bool has_copies_ = false;
  bool is_replicated_ = true;
  std::vector<std::string> unreplicated_;
};

}  // namespace cistern::meta
