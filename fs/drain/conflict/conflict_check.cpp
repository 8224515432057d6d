#include "fs/drain/conflict/conflict_check.hpp"

#include <algorithm>

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {
namespace {

using Kind = Step::Kind;

// What a step needs to find under a name that no earlier one has touched. Finding nothing is always fine.
struct Expectation {
  FileId object;
  std::string name;
  std::optional<Entry> occupant;
  bool takes_directory = false;
  // A linked file is known by its identity alone, which rewriting it leaves as it is.
  FileTime not_after = INT64_MAX;
};

class Expectations {
 public:
  Expectations(const Journal& journal, const BackingTree& tree) : journal_(journal), tree_(tree) {}

  // Only a step that `holds` expects anything.
  void add(const Step& step, bool holds, bool is_strict) {
    holds_ = holds;
    const FileId id = id_of(step.entry);
    const auto published = tree_.present(id);
    const auto replaced = tree_.present(step.replaced);
    const DentryKey place =
        places_.try_emplace(id, dentry_of(journal_.published(id).value_or(step.entry))).first->second;

    if (only_notes(step)) return;
    if ((step.kind == Kind::kMake || step.kind == Kind::kMakeHidden) && is_directory(step.entry)) {
      auto& path = new_directories_[id] = touched_.contains(place) ? std::nullopt : path_of(place.first);
      if (path) path->push_back(place.second);
      expect(id, place, std::nullopt, true);
    } else if (step.kind == Kind::kPut) {
      written_.insert(id);
      expect(id, place, published ? published : replaced);
    } else if (step.kind == Kind::kMove) {
      const bool exists = published || written_.contains(id) || !is_file(step.entry);
      if (exists) touched_.insert(place);
      if (exists || replaced) expect(id, dentry_of(step.entry), replaced);
      places_[id] = dentry_of(step.entry);
    } else if (published &&
               (step.kind == Kind::kRemove || (step.kind == Kind::kPatch && is_strict && !step.appends))) {
      expect(id, place, published, false,
             is_strict && published->linked() ? std::max(step.entry.mtime(), step.entry.ctime()) : INT64_MAX);
    } else if (step.kind != Kind::kSetAttributes) {
      touched_.insert(place);
    }
  }

  std::map<Path, std::vector<Expectation>> by_directory;

 private:
  [[nodiscard]] std::optional<Path> path_of(FileId directory) const {
    if (new_directories_.contains(directory)) return new_directories_.at(directory);
    auto path = journal_.published_path(directory);
    return path ? std::optional(std::move(*path)) : std::nullopt;
  }

  void expect(FileId id, const DentryKey& place, const std::optional<Entry>& occupant,
              bool takes_directory = false, FileTime not_after = INT64_MAX) {
    const auto path = touched_.insert(place).second && holds_ ? path_of(place.first) : std::nullopt;
    if (path) by_directory[*path].push_back({id, place.second, occupant, takes_directory, not_after});
  }

  const Journal& journal_;
  const BackingTree& tree_;
  bool holds_ = false;
  std::map<FileId, DentryKey> places_;
  std::set<FileId> written_;
  std::set<DentryKey> touched_;
  // Where each would be, if someone else had made it already.
  std::map<FileId, std::optional<Path>> new_directories_;
};

bool is_met(const BackingFile& directory, const Expectation& expected) {
  const auto fits = [&](const Result<Entry>& found) {
    return !found || (expected.occupant ? is_as_left(*found, *expected.occupant) &&
                                              (found->mtime() <= expected.not_after ||
                                               same_version(found->base(), expected.occupant->base()))
                                        : expected.takes_directory && is_directory(*found));
  };
  return fits(directory.stat_uncached(expected.name)) || fits(directory.stat_afresh(expected.name));
}

}  // namespace

Async<> ConflictCheck::check(std::span<const Step> steps, bool repeats) {
  if (std::ranges::none_of(steps, [&](const Step& step) { return policy_.holds(step); }))
    co_return Result<>{};
  Expectations expectations(journal_, tree_);
  // All that may have been done since the position was last secured: see PublishLog.
  bool may_be_done = repeats;
  bool only_puts = true;
  for (const Step& step : steps) {
    if (may_be_done && !only_notes(step) && !only_puts) may_be_done = false;
    expectations.add(step, policy_.holds(step), policy_.is_inherited(step.entry));
    if (may_be_done) expectations.by_directory.clear();
    only_puts = only_puts && (only_notes(step) || step.kind == Step::Kind::kPut);
  }

  for (const auto& [path, expected] : expectations.by_directory) {
    const Expectation* unmet = nullptr;
    // Other errors are for the steps to meet.
    std::ignore = co_await tree_.at_path(path, [&](const BackingFile& directory) -> Result<> {
      const auto found =
          std::ranges::find_if(expected, [&](const Expectation& one) { return !is_met(directory, one); });
      if (found != expected.end()) unmet = &*found;
      return {};
    });
    if (unmet != nullptr)
      co_return fail(EEXIST, "can't publish {}: {}", journal_.describe(unmet->object),
                     conflict().error().text());
  }
  co_return Result<>{};
}

}  // namespace cistern::fs
