#pragma once

#include "meta/model/layout.hpp"
#include "meta/ops/ops.hpp"
#include "test/scratch_folder.hpp"

namespace cistern::meta {

// A real journal under the real rules, over an empty backing directory. Objects are named by path.
class TestJournal {
 public:
  TestJournal() : journal_(Journal::open(folder_.path(), size_t{1} << 20U).value()) {
    root_.set_id(raw(kRoot));
    root_.set_mode(S_IFDIR);
  }

  Journal& journal() { return journal_; }

  [[nodiscard]] FileId id(const std::filesystem::path& path) const {
    return path.empty() ? kRoot : id_of(journal_.named(place(path)).value_or(Entry()));
  }

  Result<Record> make(const std::filesystem::path& path, mode_t type) {
    Change change;
    Entry& entry = *change.mutable_make()->mutable_entry();
    entry.set_id(raw(job_id(journal_.last_seq())));
    entry.set_mode(type);
    move_to(entry, place(path));
    return submit(change);
  }

  Result<Record> write(const std::filesystem::path& path, uint64_t size, bool confirmed = true,
                       bool log = false) {
    if (id(path) == FileId{}) TRY(make(path, S_IFREG));
    if (!is_file(journal_.object(id(path)).value())) return fail(EISDIR);
    Layout patch;
    if (!log) patch.truncate(0);
    patch.put({.length = size, .blob = BlobId{journal_.last_seq()}});
    Change change;
    change.mutable_write()->set_id(raw(id(path)));
    *change.mutable_write()->mutable_patch() = patch.to_stored();
    change.mutable_write()->set_confirmed(confirmed);
    change.mutable_write()->set_append(log);
    change.mutable_write()->set_background(log);
    return submit(change);
  }

  Result<Record> link(const std::filesystem::path& from, const std::filesystem::path& to) {
    Change change;
    change.mutable_link()->set_id(raw(id(from)));
    change.mutable_link()->set_parent(raw(place(to).first));
    change.mutable_link()->set_name(place(to).second);
    return submit(change);
  }

  Result<Record> remove(const std::filesystem::path& path, bool directory = false) {
    Change change;
    change.mutable_remove()->set_parent(raw(place(path).first));
    change.mutable_remove()->set_name(place(path).second);
    change.mutable_remove()->set_directory(directory);
    return submit(change);
  }

  Result<Record> rename(const std::filesystem::path& from, const std::filesystem::path& to) {
    Change change;
    change.mutable_rename()->set_parent(raw(place(from).first));
    change.mutable_rename()->set_name(place(from).second);
    change.mutable_rename()->set_new_parent(raw(place(to).first));
    change.mutable_rename()->set_new_name(place(to).second);
    return submit(change);
  }

 private:
  [[nodiscard]] DentryKey place(const std::filesystem::path& path) const {
    return {id(path.parent_path()), path.filename()};
  }

  Result<Record> submit(Change& change) {
    *change.add_known() = root_;
    LET(const Mutation mutation, evaluate_change(journal_, change));
    if (mutation.seq != 0) TRY(journal_.append(mutation));
    return mutation.record.value_or(Record());
  }

  ScratchFolder folder_;
  Journal journal_;
  Entry root_;
};

}  // namespace cistern::meta
