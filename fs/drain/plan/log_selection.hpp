#pragma once

#include <set>

#include "fs/layer.hpp"
#include "meta/journal/records.hpp"

namespace cistern::fs {

// Picks the records up to `cut` that may drain ahead of all others: lines that are added to logs. With
// `may_make` it takes new logs too, and the directories that those need. `stored_size` is empty for a file
// that the store lacks.
Records select_logs(const Records& pending, Seq cut, const std::set<Seq>& lost, bool may_make,
                    const std::function<std::optional<uint64_t>(FileId)>& stored_size);

}  // namespace cistern::fs
