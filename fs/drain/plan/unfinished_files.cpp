#include "fs/drain/plan/unfinished_files.hpp"

#include "fs/drain/plan/burst_cutter.hpp"

namespace cistern::fs {
namespace {

struct Unfinished {
  Seq record = 0;
  // The record that made its directory, or else the file, if that has not drained.
  Seq since = 0;
  bool was_interrupted = false;
};

// The records that follow a pause, and so may begin a checkpoint.
std::set<Seq> find_checkpoints(const Records& records, const Epoch& epoch) {
  struct Span {
    Seq first;
    FileTime ended;
  };
  std::vector<Span> spans;
  std::map<DentryKey, int> counts;
  for (const Record& record : records.all()) ++counts[dentry_of(record.entry())];
  for (const Record& record : records.all()) {
    const bool is_progress_file = counts.at(dentry_of(record.entry())) > BurstCutter::kMaxRecordsOfOneName &&
                                  record.patch().size() < kBulkSize;
    if (record.background() || is_progress_file || record.origin() >= epoch.config().nodes()) continue;
    // A long write makes no record until it ends.
    const FileTime began = record.time() - static_cast<FileTime>(record.writing_time());
    Span span{record.seq(), record.time()};
    for (; !spans.empty() && (began - spans.back().ended) * 1ns <= BurstCutter::kPause; spans.pop_back())
      span.first = spans.back().first;
    spans.push_back(span);
  }
  std::set<Seq> starts;
  for (const Span& span : spans) starts.insert(span.first);
  return starts;
}

}  // namespace

void add_unfinished(LossReport& losses, const Records& records, const Epoch& epoch) {
  std::map<FileId, Seq> made;
  std::map<FileId, Unfinished> files;
  for (const Record& record : records.all()) {
    const Entry& entry = record.entry();
    const FileId id = id_of(entry);
    if (record.kind() == Record::MAKE) made[id] = record.seq();
    const bool is_in_new_directory = made.contains(parent_of(entry));
    const Seq since = is_in_new_directory ? made.at(parent_of(entry))
                      : made.contains(id) ? made.at(id)
                                          : record.seq();
    if (record.kind() == Record::MAKE && is_file(entry) && is_in_new_directory)
      files[id] = {record.seq(), since};
    // A sequencer removes what its writer has left unfinished.
    const bool is_removed = record.kind() == Record::REMOVE && record.origin() < epoch.config().nodes();
    if (record.confirmed() || record.flushed() || record.background() || is_removed) files.erase(id);
    if (record.interrupted()) files[id] = {record.seq(), since, true};
  }
  const std::set<Seq> starts = find_checkpoints(records, epoch);
  for (const auto& [id, file] : files) {
    // The job has outlived that writer, and has gone on saving.
    if (file.was_interrupted && starts.upper_bound(file.record) != starts.end()) continue;
    const auto next = starts.upper_bound(file.since);
    losses.files.try_emplace(id, file.record);
    losses.safe_cut = std::min(losses.safe_cut, (next == starts.begin() ? file.since : *std::prev(next)) - 1);
  }
}

}  // namespace cistern::fs
