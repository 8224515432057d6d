#pragma once

#include "meta/journal/journal.hpp"

namespace cistern::meta {

// One mutation in the making: what the change can see, and the parts that its outcome is built from.
class Transaction {
 public:
  Transaction(const Journal& journal, const Change& change);

  [[nodiscard]] const Journal& journal() const { return journal_; }
  [[nodiscard]] const Change& change() const { return change_; }
  [[nodiscard]] Seq seq() const { return seq_; }

  // The journal knows all that the job has touched. For the rest, the caller's findings are the latest.
  [[nodiscard]] std::optional<Entry> object(FileId id) const;
  [[nodiscard]] std::optional<Entry> child(const DentryKey& place) const;
  [[nodiscard]] Result<Entry> directory(FileId id) const;
  // The file under one of its names; marked removed if it has none that the job knows.
  [[nodiscard]] Entry under_a_name(Entry file) const;

  // A name in it has changed.
  void touch(const Entry& directory, int subdirectories);
  // Gives the object its new state.
  void update(Entry& entry, const Entry& before);
  // The same, and gives it its place. Returns that effect.
  Effect& name(Entry& entry, const Entry& before);
  // Takes the object out of its place, and returns what it is then.
  Entry unname(const Entry& loser);
  // Nothing stands in `loser`'s place any more. Returns that effect.
  Effect& free_name(const Entry& loser);
  static void displace(Effect& effect, const Entry& loser);
  void note_link(const Entry& named);
  void note_published(const Entry& named);
  // Frees the blobs that only `before` uses.
  void drop_blobs(const Entry& before, const Entry& after);
  // Renaming or linking a file says that it is complete, even while it is open.
  void confirm(const Entry& file) { mutation_.confirms = is_file(file) ? file.content_seq() : 0; }
  // The drain is to forget an earlier record.
  void cancel(Seq seq) { mutation_.cancels.push_back(seq); }

  // Makes it a change for the drain.
  Record& record(Record::Kind kind, const Entry& named);

  Mutation finish();

 private:
  void adopt(const Entry& known);
  void mark_changed(Entry& entry);

  const Journal& journal_;
  const Change& change_;
  Seq seq_;
  Mutation mutation_;
  Record record_;
  std::vector<Entry> adopted_names_;
  std::map<FileId, std::pair<Entry, Entry>> directories_;  // after and before
};

// The id by which the drain knows an object under the name that it has in `named`.
inline uint64_t link_of(const Entry& named) { return named.link() != 0 ? named.link() : named.id(); }

}  // namespace cistern::meta
