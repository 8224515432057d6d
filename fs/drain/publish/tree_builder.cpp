#include "fs/drain/publish/tree_builder.hpp"

#include <spdlog/spdlog.h>

#include "fs/backing/copy.hpp"
#include "fs/drain/plan/plain_build.hpp"
#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {

std::vector<TreeBuilder::Folder> TreeBuilder::folders_of(std::span<const Step> steps) {
  std::vector<Folder> folders;
  std::unordered_map<FileId, size_t> indices;
  for (const Step& step : steps) {
    if (only_notes(step)) continue;
    if (!folders.empty()) folders[indices.at(parent_of(step.entry))].names.insert(step.entry.name());
    if (step.kind == Step::Kind::kPut) {
      folders[indices.at(parent_of(step.entry))].puts.push_back(&step);
    } else {
      indices[id_of(step.entry)] = folders.size();
      folders.push_back({&step});
    }
  }
  return folders;
}

Async<size_t> TreeBuilder::perform(std::span<const Step> steps) {
  const ScaffoldPtr scaffold = scaffolds_.find(id_of(steps.front().entry));
  const size_t length = scaffold && scaffold->may_be_built ? length_of_plain_build(steps) : 0;
  if (length == 0) co_return 0;
  scaffold->takes_uploads = false;
  Build plain{steps.first(length), scaffold, folders_of(steps.first(length))};
  const auto built = co_await build(plain);
  if (built) co_return length;
  if (is_transient(built.error())) co_return Failure(built.error());
  // Each step knows what to do about its own obstacle.
  spdlog::info("{} is built one file at a time: {}", printable(steps.front().entry.name()),
               built.error().text());
  scaffold->may_be_built = false;
  staging_.start(plain.steps);
  co_return 0;
}

Async<> TreeBuilder::build(Build& build) {
  const auto for_each = [this](const auto& items, auto work) {
    return for_each_concurrently(loop_, items.size(), BackingTree::kCallsAtOnce,
                                 [&items, work](size_t index) { return work(items[index]); });
  };
  CO_TRY(co_await log_.secure());
  CO_TRY(co_await check_name_is_free(build.steps.front().entry));
  std::ignore = scaffolds_.plan(build.steps);
  staging_.start(build.steps);
  CO_TRY(co_await staging_.await(build.steps, kNoDeadline));
  CO_TRY(co_await staging_.clear_scaffold(build.scaffold, build.steps));

  std::set<FileId> directories;
  std::vector<const Step*> puts;
  for (const Folder& folder : build.folders) {
    directories.insert(id_of(folder.make->entry));
    puts.insert(puts.end(), folder.puts.begin(), folder.puts.end());
  }
  CO_TRY(co_await scaffolds_.remove_others(*build.scaffold, directories));
  std::vector<const Step*> missing;
  auto tidying = for_each(build.folders, [&](const Folder& folder) { return tidy(build, folder, missing); });
  auto done = co_await std::move(tidying);
  if (done && missing.empty()) {
    auto placing = for_each(puts, [&](const Step* put) { return place_file(build, *put, missing); });
    done = co_await std::move(placing);
  }
  for (const Step* const put : missing) CO_TRY(staging_.forget_vanished(*put));
  CO_TRY(done);
  if (!missing.empty())
    co_return fail(EAGAIN, "{} of its uploads have gone, and are made again", missing.size());
  auto completing = for_each(build.folders, [&](const Folder& folder) { return complete(build, folder); });
  CO_TRY(co_await std::move(completing));

  std::unordered_set<FileId> files;
  for (const Step* const put : puts) files.insert(id_of(put->entry));
  Batch& rows = log_.outcome() = std::move(build.rows);
  for (const Step& step : build.steps) {
    if (only_notes(step) && !files.contains(id_of(step.entry)))
      Journal::put_published(rows, as_noted(step.entry));
    if (step.kind == Step::Kind::kPut) staging_.forget(step, rows);
  }
  scaffolds_.forget(*build.scaffold, rows);
  tree_.note_addition(build.scaffold->base);
  co_return Result<>{};
}

// Else the job's files join those that someone else has put there.
Async<> TreeBuilder::check_name_is_free(const Entry& top) {
  const std::string stepwise = tree_.hidden_name(BackingTree::Hiding::kBuilt, top.id());
  co_return co_await tree_.in_directory(parent_of(top), [&](const BackingFile& above) -> Result<> {
    const auto found = above.stat_afresh(top.name());
    if (!failed_with(found, ENOENT)) return found ? conflict() : Failure(found.error());
    // An earlier sequencer may have begun to build it without the scaffold.
    auto removed = remove_tree(above, stepwise);
    return failed_with(removed, ENOENT) ? Result<>{} : removed;
  });
}

// Leaves only the names that it is to have. After a crash, the journal may not know of all that are there.
Async<> TreeBuilder::tidy(const Build& build, const Folder& folder, std::vector<const Step*>& missing) {
  const FileId id = id_of(folder.make->entry);
  const FileId stand_in = build.scaffold->directories.at(id).stand_in;
  std::set<std::string> found;
  auto tidied = co_await scaffolds_.make(build.scaffold, id);
  const bool gets_more = std::ranges::any_of(folder.puts, [&](const Step* put) {
    return dentry_of(staging_.staged_as_it_is(*put)) != build.scaffold->place_for(put->entry);
  });
  const BackingTree::Work work = [&](const BackingFile& directory) -> Result<> {
    directory.refresh();
    TRY(directory.list([&](std::span<const std::string> names) -> Result<> {
      found.insert(names.begin(), names.end());
      return {};
    }));
    for (const std::string& name : found) {
      if (folder.names.contains(name)) continue;
      if (auto removed = remove_tree(directory, name); !failed_with(removed, ENOENT)) TRY(removed);
    }
    // Else a store that loses power could bring back an earlier file under a name that is given out again.
    return gets_more ? directory.sync_names() : Result<>{};
  };
  if (tidied) tidied = co_await tree_.in_directory(stand_in, work);
  if (!tidied && tidied.error().code != ENOENT) co_return tidied;
  for (const Step* const put : folder.puts) {
    if (!found.contains(put->entry.name()) && parent_of(staging_.staged_as_it_is(*put)) == stand_in)
      missing.push_back(put);
  }
  co_return tidied;
}

Async<> TreeBuilder::place_file(Build& build, const Step& put, std::vector<const Step*>& missing) {
  if (dentry_of(staging_.staged_as_it_is(put)) != build.scaffold->place_for(put.entry)) {
    CO_LET(const bool is_there, co_await staging_.move_in(put, build.scaffold));
    if (!is_there) missing.push_back(&put);
    if (!is_there) co_return Result<>{};
  }
  CO_LET(const Entry published, co_await content_.finish_in_place(put, staging_.staged_as_it_is(put)));
  Journal::put_published(build.rows, published);
  co_return Result<>{};
}

Async<> TreeBuilder::complete(Build& build, const Folder& folder) {
  Entry published = folder.make->entry;
  const auto row = tree_.present(build.scaffold->directories.at(id_of(published)).stand_in);
  if (!row) co_return fail(ENOENT);
  const Entry& made = *row;
  CO_TRY(co_await tree_.in_directory(parent_of(made), [&](const BackingFile& above) -> Result<> {
    if (made.seq() != published.seq()) {
      LET(const Entry found, above.stat(made.name()));
      TRY(set_first_attributes(above, made.name(), found, published));
    }
    LET(const BackingFile directory, above.open(made.name(), O_PATH | O_DIRECTORY));
    return directory.sync_names();
  }));
  published.set_name(made.name());
  *published.mutable_base() = made.base();
  Journal::put_published(build.rows, published);
  co_return Result<>{};
}

}  // namespace cistern::fs
