#include "fs/drain/publish/bulk_remover.hpp"

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kLongestRun = 4096;
// For one thread.
constexpr size_t kRemovalsInOneGo = 32;

}  // namespace

BulkRemover::Run BulkRemover::find_run(std::span<const Step> steps) const {
  Run run;
  std::optional<FileId> directory;
  for (const Step& step : steps.first(std::min(steps.size(), kLongestRun))) {
    auto published = step.kind == Step::Kind::kRemove ? journal_.published(id_of(step.entry)) : std::nullopt;
    if (!published || published->linked() || unlinked_files_.wants(*published)) break;
    if (!published->removed() && directory != parent_of(*published)) {
      const auto path = journal_.published_path(parent_of(*published));
      const bool is_out_of_sight = path && std::ranges::any_of(*path, is_hidden);
      if (!path || (directory && (!run.is_hidden || !is_out_of_sight))) break;
      run.is_hidden = is_out_of_sight;
      directory = parent_of(*published);
    }
    if (is_directory(*published) && !run.is_hidden) break;
    const bool is_gone = published->removed();
    run.items.push_back({std::move(*published), is_gone});
  }
  return run;
}

Async<> BulkRemover::remove(std::span<Item> items) {
  const FileId parent = parent_of(items.front().published);
  tree_.note_change(parent);
  co_return co_await tree_.in_directory(parent, [&](const BackingFile& directory) -> Result<> {
    for (auto& [published, is_gone] : items) {
      LET(const bool is_there, is_gone ? false : check_occupant(directory, published.name(), published));
      if (is_there) TRY(directory.remove(published.name(), is_directory(published)));
      is_gone = true;
    }
    return {};
  });
}

Async<size_t> BulkRemover::perform(std::span<const Step> steps) {
  Run run = find_run(steps);
  if (run.items.size() < 2) co_return 0;
  CO_TRY(co_await log_.secure());
  CO_TRY(co_await tree_.sync_additions());
  std::vector<std::span<Item>> files;
  for (Item& item : run.items) {
    if (item.is_gone || is_directory(item.published)) continue;
    const bool continues = !files.empty() && files.back().size() < kRemovalsInOneGo &&
                           &files.back().back() + 1 == &item &&
                           files.back().back().published.parent() == item.published.parent();
    if (continues) files.back() = {files.back().data(), files.back().size() + 1};
    if (!continues) files.emplace_back(&item, 1);
  }
  std::ignore =
      co_await for_each_concurrently(loop_, files.size(), run.is_hidden ? BackingTree::kCallsAtOnce : 1,
                                     [&](size_t index) { return remove(files[index]); });
  size_t done = 0;
  for (Item& item : run.items) {
    if (!item.is_gone && is_directory(item.published)) std::ignore = co_await remove({&item, 1});
    if (!item.is_gone) break;
    ++done;
  }
  log_.outcome().Clear();
  for (const Item& item : std::span(run.items).first(done)) log_.note_absent(item.published);
  co_return done;
}

}  // namespace cistern::fs
