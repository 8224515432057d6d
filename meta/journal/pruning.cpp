#include "meta/journal/pruning.hpp"

#include <array>

#include "meta/kv/tables.hpp"

namespace cistern::meta {
namespace {

constexpr size_t kRowsAtOnce = 1024;
constexpr std::array<mode_t, 7> kFileTypes{S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK};

// So that one scan covers both.
static_assert(table::kObject == table::kName + 1);

}  // namespace

bool PruningPass::knows_links_from_store(const Journal& journal) {
  return std::ranges::any_of(journal.linked_files(),
                             [](const Entry& file) { return !made_by_job(id_of(file)); });
}

bool PruningPass::is_needless_name(const Entry& name) const {
  return !keeps_names_ && name.removed() && name.seq() <= horizon_ &&
         std::ranges::none_of(kFileTypes, [&](mode_t type) {
           return journal_.object(listed_id(parent_of(name), type, name.name())).has_value();
         });
}

bool PruningPass::is_needless_object(const Entry& object) const {
  const FileId id = id_of(object);
  if (!object.removed() || !made_by_job(id) || object.linked() || object.seq() > horizon_) return false;
  return !journal_.is_draining(id) && !open_.contains(id) && !journal_.unlinked_name(id);
}

Result<std::vector<Entry>> PruningPass::advance() {
  std::vector<Entry> names;
  Batch batch;
  size_t rows = 0;
  const std::string from = std::max(*std::exchange(next_, std::nullopt), std::string{table::kName});
  journal_.database().scan({}, from, [&](std::string_view key, std::string_view value) {
    const bool is_name = key.front() == table::kName;
    if (!is_name && key.front() != table::kObject) return false;
    if (++rows > kRowsAtOnce) next_ = key;
    if (next_) return false;
    auto entry = parse_row<Entry>(value);
    if (!(is_name ? is_needless_name(entry) : is_needless_object(entry))) {
      ++rows_kept_;
      return true;
    }
    erase_row(batch, std::string(key));
    if (!is_name) Journal::erase_published(batch, id_of(entry));
    if (is_name) names.push_back(std::move(entry));
    return true;
  });
  TRY(journal_.write(std::move(batch)));
  return names;
}

}  // namespace cistern::meta
