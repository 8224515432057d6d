#include "fs/drain/plan/plan.hpp"

#include <list>

#include "fs/drain/plan/hiding.hpp"
#include "fs/drain/plan/liveness_analysis.hpp"
#include "transport/base/invariant.hpp"

namespace cistern::fs {
namespace {

using Kind = Step::Kind;

// A file that grows over several versions is uploaded whole this many times, and patched from then on.
constexpr int kMaxPuts = 3;

class Planner {
 public:
  Planner(const Records& pending, Seq cut, const std::function<bool(FileId)>& is_published, bool as_if_behind)
      : pending_(pending), cut_(cut), liveness_(pending, cut, as_if_behind), is_published_(is_published) {}

  Plan run() {
    plan_.steps.reserve(liveness_.records());
    for (size_t next = 0; const Record& record : pending_.between(0, cut_)) {
      const size_t index = next++;
      const FileId id = id_of(record.entry());
      if (is_unconfirmed(record) && !liveness_.dies(id) && !liveness_.next_version(index)) continue;
      plan_.consumed.push_back(record.seq());
      note_times(record);
      if (record.entry().removed() && record.kind() != Record::REMOVE) continue;

      const bool absent =
          liveness_.never_appears(id) || (liveness_.skipped(id) && record.kind() == Record::WRITE);
      if (absent && liveness_.behind() && !is_directory(record.entry())) ghosts_.insert(id);
      if (!absent) translate(record, index);
      if (liveness_.is_last_of(id, index) && !liveness_.linked(id)) files_.erase(id);
      if (absent && record.replaced() != 0) remove_replaced(record);
      if (record.kind() == Record::REMOVE) ghosts_.erase(id);
      ghosts_.erase(FileId{record.replaced()});
      if (ghosts_.empty()) release_held_back();
    }
    release_held_back();
    INVARIANT(held_back_.empty() && held_in_.empty());

    return std::move(plan_);
  }

 private:
  struct File {
    Layout unpublished;
    Layout whole_burst;
    int puts = 0;
    bool only_appends = true;
    // Of the last write.
    std::optional<Entry> entry;
  };
  struct HeldBack {
    DentryKey place;  // where it still is
    std::list<Step>::iterator step;
  };

  void note_times(const Record& record) {
    const Entry& entry = record.entry();
    if (is_directory(entry)) plan_.directory_times[id_of(entry)] = entry.mtime();
    if (record.kind() == Record::WRITE || record.kind() == Record::SET_ATTRIBUTES) return;
    plan_.directory_times[parent_of(entry)] = record.time();
    if (record.kind() == Record::RENAME) plan_.directory_times[FileId{record.old_parent()}] = record.time();
  }

  void translate(const Record& record, size_t index) {
    const Entry& entry = record.entry();
    if (liveness_.linked(id_of(entry))) places_[id_of(entry)] = dentry_of(entry);
    if (record.kind() == Record::MAKE) return emit({Kind::kMake, entry});
    if (record.kind() == Record::REMOVE) return emit_or_hold({Kind::kRemove, entry}, dentry_of(entry));
    if (record.kind() == Record::RENAME) return rename(record);
    if (record.kind() == Record::LINK) return link(record);
    if (record.kind() == Record::WRITE) return write(record, index);
    Step* const last = plan_.steps.empty() ? nullptr : &plan_.steps.back();
    if (last != nullptr && last->kind == Kind::kPut && last->entry.id() == entry.id() &&
        last->entry.content_seq() == entry.content_seq()) {
      last->entry = entry;
    } else if (!held_back_.contains(id_of(entry))) {
      emit({Kind::kSetAttributes, entry});
    }
  }

  void rename(const Record& record) {
    Step step{Kind::kMove, record.entry()};
    const FileId target{record.replaced()};
    if (record.replaced() != 0 && ghosts_.empty() && !liveness_.never_appears(target)) {
      step.replaced = target;
    } else if (record.replaced() != 0) {
      remove_replaced(record);
    }
    emit_or_hold(std::move(step), {FileId{record.old_parent()}, record.old_name()});
  }

  void remove_replaced(const Record& record) {
    if (liveness_.never_appears(FileId{record.replaced()})) return;
    Step step{Kind::kRemove, record.entry()};
    step.entry.set_id(record.replaced());
    emit_or_hold(std::move(step), dentry_of(record.entry()));
  }

  File& file_of_name(const Entry& entry, FileId name) {
    const auto [place, first] = files_.try_emplace(file_of(entry));
    if (first && !is_published_(name)) {
      place->second.unpublished.truncate(0);
      place->second.whole_burst.truncate(0);
    }
    return place->second;
  }

  // The file must be there with its present content, even if a later version would stand in for that.
  void link(const Record& record) {
    const FileId source{record.source()};
    if (File* const file = is_file(record.entry()) ? &file_of_name(record.entry(), source) : nullptr;
        file != nullptr && !file->unpublished.changes_nothing()) {
      Entry version = file->entry.value_or(record.entry());
      const bool replaces = file->unpublished.whole() && !(file->entry && shares_content(version));
      version.set_id(raw(source));
      move_to(version, places_[source]);
      emit({replaces ? Kind::kPut : Kind::kPatch, version, std::exchange(file->unpublished, {})});
    }
    emit({.kind = Kind::kLink, .entry = record.entry(), .source = source});
  }

  void write(const Record& record, size_t index) {
    const FileId id = id_of(record.entry());
    File& file = file_of_name(record.entry(), id);
    file.entry = record.entry();
    file.only_appends = record.append() && (file.only_appends || file.unpublished.changes_nothing());
    const Layout patch(record.patch());
    file.unpublished.apply(patch);
    file.whole_burst.apply(patch);
    if (!record.confirmed()) return;
    // While files are left out, this version may be a pointer to them.
    const auto next = liveness_.next_version(index);
    if (next && (!ghosts_.empty() || !liveness_.relied_on(id, index, *next))) return;

    Layout layout = std::exchange(file.unpublished, {});
    const bool in_place = shares_content(record.entry()) || record.entry().vanished();
    if (!in_place && file.whole_burst.whole() && !record.background() && !file.only_appends &&
        file.puts < kMaxPuts)
      layout = file.whole_burst;
    const Kind kind = layout.whole() && !in_place ? Kind::kPut : Kind::kPatch;
    file.puts += layout.whole() ? 1 : 0;
    const bool begins_log = kind == Kind::kPut && record.background() && layout.stored_bytes() > 0;
    const bool appends = file.only_appends && (!layout.kept() || begins_log);
    emit({kind, record.entry(), std::move(layout), std::nullopt, record.background(), {}, appends});
  }

  // While a successor is left out, nothing is deleted or moved aside for deletion.
  void emit_or_hold(Step step, const DentryKey& from) {
    const FileId id = id_of(step.entry);
    // A linked file's versions are not left out, and need it in its place.
    const bool needs_its_place = step.kind == Kind::kMove && liveness_.linked(id);
    if (ghosts_.empty() || !liveness_.dies(id) || needs_its_place) return emit(std::move(step));
    const auto [held, first] = held_back_.try_emplace(id, from);
    if (first) occupied_[from] = id;
    if (first) held_in_.insert(from.first);
    if (!first) late_steps_.erase(held->second.step);
    held->second.step = late_steps_.insert(late_steps_.end(), std::move(step));
  }

  void release_held_back() {
    while (!late_steps_.empty()) {
      // A move that was left out may have kept something in a directory that the job removed earlier.
      while (late_steps_.front().kind == Kind::kRemove &&
             held_in_.contains(id_of(late_steps_.front().entry))) {
        late_steps_.splice(late_steps_.end(), late_steps_, late_steps_.begin());
      }
      Step step = late_steps_.front();
      forget_held_back(id_of(step.entry));
      emit(std::move(step));
    }
  }

  void forget_held_back(FileId id) {
    const auto held = held_back_.extract(id);
    const auto occupant = occupied_.find(held.mapped().place);
    if (occupant != occupied_.end() && occupant->second == id) occupied_.erase(occupant);
    held_in_.erase(held_in_.find(held.mapped().place.first));
    late_steps_.erase(held.mapped().step);
  }

  void emit(Step step) {
    const bool replaces_at_once = step.kind == Kind::kPut || step.kind == Kind::kMove;
    if (replaces_at_once || step.kind == Kind::kLink || (step.kind == Kind::kMake && !is_file(step.entry))) {
      if (const auto occupant = occupied_.extract(dentry_of(step.entry))) {
        const Step& late = *held_back_.at(occupant.mapped()).step;
        if (replaces_at_once && late.kind == Kind::kRemove && !is_directory(late.entry) &&
            !is_directory(step.entry)) {
          step.replaced = occupant.mapped();
          forget_held_back(occupant.mapped());
        } else {
          plan_.steps.push_back({Kind::kHide, late.entry});
        }
      }
    }
    plan_.steps.push_back(std::move(step));
  }

  const Records& pending_;
  Seq cut_;
  LivenessAnalysis liveness_;
  const std::function<bool(FileId)>& is_published_;
  Plan plan_;
  std::unordered_map<FileId, File> files_;
  std::unordered_map<FileId, DentryKey> places_;  // of the names of linked files
  // Files that exist at this point of the job, but are left out.
  std::set<FileId> ghosts_;
  std::list<Step> late_steps_;
  std::map<FileId, HeldBack> held_back_;
  std::map<DentryKey, FileId> occupied_;
  std::multiset<FileId> held_in_;
};

}  // namespace

Plan plan_burst(const Records& pending, Seq cut, const std::function<bool(FileId)>& is_published,
                bool as_if_behind) {
  Plan plan = Planner(pending, cut, is_published, as_if_behind).run();
  plan.steps = hide_partial_directories(std::move(plan.steps));
  return plan;
}

}  // namespace cistern::fs
