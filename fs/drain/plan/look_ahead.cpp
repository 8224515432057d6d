#include "fs/drain/plan/look_ahead.hpp"

namespace cistern::fs {

std::optional<LookAhead::Changes> LookAhead::next(const Records& pending, Seq cut, size_t most,
                                                  std::unordered_set<FileId> files) {
  std::erase_if(unconfirmed_, [&](const auto& item) {
    const auto record = pending.find(item.first);
    if (record && is_unconfirmed(*record)) return false;
    files.insert(item.second);
    return true;
  });
  for (const Record& record : pending.between(seen_, cut)) {
    if (files.size() > most) break;
    seen_ = record.seq();
    files.insert({file_of(record.entry()), FileId{record.loser()}});
    if (is_unconfirmed(record)) unconfirmed_[record.seq()] = file_of(record.entry());
  }

  if (files.empty()) return std::nullopt;
  Records records = pending.select(files, {Records::Trait::kOfDirectory});
  return Changes{std::move(files), std::move(records)};
}

}  // namespace cistern::fs
