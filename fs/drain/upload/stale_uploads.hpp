#pragma once

#include <algorithm>

#include "fs/backing/hidden_names.hpp"
#include "fs/drain/tree/backing_tree.hpp"
#include "meta/kv/tables.hpp"

namespace cistern::fs {

// Of an upload's row. Outside a scaffold, that is written before it begins.
inline std::string upload_key(const Entry& upload) {
  return row_key(table::kUpload, is_hidden(upload.name()) ? 0 : upload.parent(), upload.name());
}

// Removes the hidden files that failed and needless uploads have left on the backing store.
class StaleUploads {
 public:
  StaleUploads(Term& term, Journal& journal, BackingTree& tree)
      : cluster_(term.cluster()), term_(term), journal_(journal), tree_(tree) {}

  void add(Entry hidden) { stale_.push_back(std::move(hidden)); }
  [[nodiscard]] bool empty() const { return stale_.empty(); }
  [[nodiscard]] bool has_any_in(FileId directory) const {
    return std::ranges::count(stale_, directory, parent_of) > 0;
  }
  // Those that can't be removed yet stay.
  Task<> clear();

  // A node that has failed may have made a hidden file there that nobody knows of.
  void suspect(FileId directory);
  // The same for a directory that is not in the mount.
  void suspect_path(const google::protobuf::RepeatedPtrField<std::string>& path);
  // Removes all of the job's hidden files from those directories. Only for its last node, at its end.
  Task<> search();

 private:
  Async<> erase(Entry hidden);
  void note_suspect(const std::string& key, const google::protobuf::MessageLite& row);

  Cluster& cluster_;
  Term& term_;
  Journal& journal_;
  BackingTree& tree_;
  std::vector<Entry> stale_;
};

}  // namespace cistern::fs
