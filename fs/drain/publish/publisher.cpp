#include "fs/drain/publish/publisher.hpp"

namespace cistern::fs {
namespace {

// Their rows go to the follower in one message.
constexpr size_t kMaxUncommitted = 256;

}  // namespace

void Publisher::begin() {
  uncommitted_.clear();
  is_commit_due_ = false;
}

// Naming new files is most of a checkpoint. Nothing else depends on where they have been published, and those
// steps can be repeated in any number, so they share a sync.
bool Publisher::may_stay_uncommitted(const Step& step) const {
  const FileId id = id_of(step.entry);
  const auto published = journal_.published(id);
  const bool names_new_file = step.kind == Step::Kind::kPut && !step.replaced && !step.appends &&
                              !step.entry.linked() && published && published->removed();
  return (only_notes(step) || names_new_file) && !uncommitted_.contains(id) &&
         uncommitted_.size() < kMaxUncommitted;
}

Async<> Publisher::commit() {
  if (uncommitted_.empty() && !is_commit_due_) co_return Result<>{};
  is_commit_due_ = true;
  const auto synced = co_await tree_.sync();
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
  // Even if that has failed, since readers must find what has moved. The drain goes no further, though.
  CO_TRY(log_.commit());
  CO_TRY(synced);
  begin();
  co_return Result<>{};
}

Async<> Publisher::perform_next(std::span<const Step> steps) {
  if (is_commit_due_) co_return co_await commit();
  const std::span so_far = steps.first(log_.steps_done() + 1);
  const bool may_wait = may_stay_uncommitted(so_far.back());
  if (!may_wait) CO_TRY(co_await commit());
  CO_LET(const bool has_done_several, co_await perform_together(steps.subspan(log_.steps_done())));
  if (has_done_several) co_return co_await commit();
  auto done = co_await perform(so_far.back());
  if (done && !only_notes(so_far.back())) uncommitted_.insert(id_of(so_far.back().entry));
  is_commit_due_ = done && (!may_wait || so_far.size() == steps.size());
  if (!done || is_commit_due_) CO_TRY(co_await commit());
  if (!failed_with(done, EEXIST)) co_return done;
  const auto start = co_await start_of_futile_build(so_far);
  if (!start) co_return done;
  CO_TRY(co_await log_.go_back_to(*start));
  CO_TRY(co_await undo_half_built(so_far.subspan(*start)));
  staging_.start(steps.subspan(*start));
  co_return Result<>{};
}

Async<bool> Publisher::perform_together(std::span<const Step> steps) {
  const Step& first = steps.front();
  if (first.kind != Step::Kind::kMakeHidden && first.kind != Step::Kind::kRemove) co_return false;
  auto performing = first.kind == Step::Kind::kRemove ? remover_.perform(steps) : builder_.perform(steps);
  const auto count = co_await std::move(performing);
  if (!count)
    co_return fail(count.error(), "can't publish {}: {}", journal_.describe(id_of(first.entry)),
                   count.error().text());
  if (*count > 0) log_.finish_steps(*count);
  co_return is_commit_due_ = *count > 0;
}

Async<> Publisher::perform(const Step& step) {
  std::vector<FileId> names{id_of(step.entry)};
  if (step.entry.linked() && (step.kind == Step::Kind::kPatch || step.kind == Step::Kind::kSetAttributes)) {
    // Where the store refused a link, the names are separate files.
    std::set identities{tree_.present(names[0]).value_or(Entry()).base().identity()};
    journal_.for_each_link(file_of(step.entry), [&](const Entry& link) {
      const auto published = tree_.present(id_of(link));
      if (published && identities.insert(published->base().identity()).second) names.push_back(id_of(link));
    });
  }
  log_.outcome().Clear();
  for (const FileId name : names) {
    const std::vector touched{name, parent_of(step.entry), step.source};
    CO_TRY(co_await tree_.with_access(touched, [&] { return perform_on(step, name); }));
  }
  // The file's put reads that.
  if (only_notes(step)) CO_TRY(journal_.write(std::exchange(log_.outcome(), {})));
  log_.finish_steps();
  co_return Result<>{};
}

Async<> Publisher::perform_on(const Step& step, FileId id) {
  Entry published = journal_.published(id).value_or(step.entry);
  auto done = journal_.database().health();
  // A put does that once it has its upload.

  if (done && !only_notes(step) && step.kind != Step::Kind::kPut)
    done = co_await log_.secure_for(step, dentry_of(published));
  if (done) done = co_await dispatch(step, published);
  if (failed_with(done, ENOENT)) {
    // A directory on the way has been deleted, or the upload has.
    published = journal_.published(id).value_or(step.entry);
    done = co_await tree_.restore(parent_of(step.kind == Step::Kind::kMove ? step.entry : published));
    if (done) done = co_await dispatch(step, published);
  }
  if (done) Journal::put_published(log_.outcome(), published);
  if (done) co_return done;
  const bool needs_remedy = done.error().message.empty() && !is_transient(done.error());
  co_return fail(done.error(), "can't publish {}: {}{}", journal_.describe(id), done.error().text(),
                 needs_remedy ? "; mend that on the backing store, and the drain goes on" : "");
}

Async<> Publisher::dispatch(const Step& step, Entry& published) {
  if (step.kind == Step::Kind::kMake || step.kind == Step::Kind::kMakeHidden)
    return names_.make(step, published);
  if (step.kind == Step::Kind::kLink) return names_.link(step, published);
  if (step.kind == Step::Kind::kPut) return content_.put(step, published);
  if (step.kind == Step::Kind::kPatch) return content_.patch(step, published);
  if (step.kind == Step::Kind::kMove) return names_.move(step, published);
  if (step.kind == Step::Kind::kHide) return names_.hide(step, published);
  if (step.kind == Step::Kind::kRemove) return names_.remove(step, published);
  return content_.set_attributes(step.entry, published);
}

Async<> Publisher::undo_half_built(std::span<const Step> steps) {
  std::set<FileId> inside;
  Batch batch;
  for (const Step& step : steps) {
    auto published = tree_.present(id_of(step.entry));
    const bool is_top = step.kind == Step::Kind::kMakeHidden && published && is_hidden(published->name());
    if (!published || (!is_top && !inside.contains(parent_of(*published)))) continue;
    if (is_top) {
      const auto removed = co_await tree_.in_directory(
          parent_of(*published),
          [&](const BackingFile& directory) { return remove_tree(directory, published->name()); });
      if (!removed && is_transient(removed.error())) co_return removed;
    }
    inside.insert(id_of(*published));
    Journal::erase_published(batch, id_of(*published));
  }
  co_return journal_.write(batch);
}

// For a directory that is being built out of sight: someone else has made one of its name meanwhile, or a
// later job has cleared it away while this one was dead.
Task<std::optional<size_t>> Publisher::start_of_futile_build(std::span<const Step> steps) {
  size_t start = steps.size() - 1;
  while (start > 0 && steps[start].kind != Step::Kind::kMakeHidden) --start;
  const auto top = tree_.present(id_of(steps[start].entry));
  if (steps[start].kind != Step::Kind::kMakeHidden || !top || !is_hidden(top->name())) co_return std::nullopt;
  const auto found =
      co_await tree_.in_directory(parent_of(*top), [&](const BackingFile& directory) -> Result<> {
        TRY(directory.stat_afresh(top->name()));
        return {};
      });
  // One that is missing at its last step may have had its name, and have been deleted since.
  const bool takes_name = steps.back().kind == Step::Kind::kMove && steps.back().entry.id() == top->id();
  const bool is_futile = takes_name ? found && !policy_.holds(steps.back()) : failed_with(found, ENOENT);
  co_return is_futile ? std::optional(start) : std::nullopt;
}

}  // namespace cistern::fs
