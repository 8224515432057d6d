#include "fs/drain/plan/log_selection.hpp"

#include <unordered_map>
#include <unordered_set>

#include "meta/model/layout.hpp"

namespace cistern::fs {
namespace {

// A program may write that first, and close the file.
constexpr uint64_t kLargestHeader = 64 << 10U;

// What the job has made, as far as it could be made on the store before its turn.
class NewObjects {
 public:
  // It can tell of `files`.
  NewObjects(const Records& pending, const std::unordered_set<FileId>& files) {
    const Records relevant =
        pending.select(files, {Records::Trait::kOfDirectory, Records::Trait::kOtherChange});
    for (const Record& record : relevant.all()) note(record);
  }

  // The records that make it and the directories above it. Empty if any of those has had another change, or
  // has a name that something else may still have on the store.
  [[nodiscard]] std::optional<std::vector<Seq>> making(FileId id) const {
    std::vector<Seq> records;
    for (; !unsettled_.contains(id); id = made_.at(id).second) {
      if (!made_.contains(id)) return records;
      records.push_back(made_.at(id).first);
    }
    return std::nullopt;
  }

 private:
  void note(const Record& record) {
    const Entry& entry = record.entry();
    const auto hash = [](FileId directory, const std::string& name) {
      return stable_hash({raw(directory)}, name);
    };
    if (record.kind() == Record::MAKE) {
      made_[id_of(entry)] = {record.seq(), parent_of(entry)};
      if (freed_names_.contains(hash(parent_of(entry), entry.name()))) unsettled_.insert(id_of(entry));
    } else if (record.kind() != Record::WRITE) {
      unsettled_.insert({file_of(entry), FileId{record.loser()}});
      freed_names_.insert(
          {hash(parent_of(entry), entry.name()), hash(FileId{record.old_parent()}, record.old_name())});
    }
  }

  // With its directory.
  std::unordered_map<FileId, std::pair<Seq, FileId>> made_;
  std::unordered_set<FileId> unsettled_;
  std::unordered_set<uint64_t> freed_names_;
};

bool only_grows(const Record& record, std::optional<uint64_t> stored_size) {
  const bool truncates = record.patch().has_kept() && stored_size;
  return record.kind() == Record::WRITE && !truncates && !record.entry().linked() &&
         !record.entry().removed() &&
         (record.append() || Layout(record.patch()).extents(0, stored_size.value_or(0)).empty());
}

}  // namespace

Records select_logs(const Records& pending, Seq cut, const std::set<Seq>& lost, bool may_make,
                    const std::function<std::optional<uint64_t>(FileId)>& stored_size) {
  // The backlog may be a whole checkpoint, so only the records that can matter are looked at.
  std::unordered_set<FileId> candidates;
  for (const Seq seq : pending.with(Records::Trait::kBackground))
    candidates.insert(file_of(pending.at(seq).entry()));
  const Records of_candidates = pending.select(candidates, {});
  std::unordered_set<FileId> others;
  std::map<FileId, std::vector<Seq>> lines;
  // Versions of a file that may yet prove to be a log.
  std::unordered_map<FileId, std::vector<Seq>> early;
  for (const Record& record : of_candidates.all()) {
    const FileId id = id_of(record.entry());
    if (record.kind() == Record::MAKE || others.contains(id)) continue;
    if (record.seq() > cut || lost.contains(record.seq()) ||
        (!record.background() && record.confirmed() && record.patch().size() > kLargestHeader) ||
        !only_grows(record, stored_size(id))) {
      others.insert(id);
      continue;
    }
    early[id].push_back(record.seq());
    if (record.background()) std::ranges::copy(std::exchange(early[id], {}), std::back_inserter(lines[id]));
  }
  std::vector<Seq> selected;
  std::optional<NewObjects> made;
  for (const auto& [log, records] : lines) {
    if (!stored_size(log)) {
      if (!may_make) continue;
      if (!made) made.emplace(pending, candidates);
      const auto first = made->making(log);
      if (!first) continue;
      selected.insert(selected.end(), first->begin(), first->end());
    }
    selected.insert(selected.end(), records.begin(), records.end());
  }
  return pending.select(selected);
}

}  // namespace cistern::fs
