#include "fs/drain/plan/hiding.hpp"

#include <algorithm>
#include <set>

#include "fs/drain/plan/plain_build.hpp"
#include "fs/drain/plan/plan.hpp"

namespace cistern::fs {
namespace {

using Kind = Step::Kind;

// Builds the directory of steps[first] under a hidden name, if steps within it follow. Returns the next step.
size_t build_hidden(std::vector<Step>& steps, size_t first, std::vector<Step>& result) {
  const Entry directory = steps[first].entry;
  std::set<FileId> inside{id_of(directory)};
  size_t end = first + 1;
  std::set<FileId> passed_logs;
  for (size_t index = end; index < steps.size(); ++index) {
    const Step& step = steps[index];
    // A log's version is moved back, but not past a link to it, nor past a write under another of its names.
    if (step.entry.linked() && passed_logs.contains(file_of(step.entry))) break;
    const bool in_place = inside.contains(parent_of(step.entry));
    if ((step.kind == Kind::kMake || step.kind == Kind::kLink) && in_place) inside.insert(id_of(step.entry));
    const bool own_attributes = step.kind == Kind::kSetAttributes && step.entry.id() == directory.id();
    if ((in_place && inside.contains(id_of(step.entry))) || own_attributes) {
      end = index + 1;
    } else if (step.background) {
      passed_logs.insert(file_of(step.entry));
    } else if (!only_notes(step)) {
      break;
    }
  }

  const bool hidden = end > first + 1;
  if (hidden) steps[first].kind = Kind::kMakeHidden;
  // A log's line may speak of the directory, so it comes after it.
  std::vector<Step> logs;
  const size_t start = result.size();
  for (size_t index = first; index < end; ++index) {
    const bool outside_log = steps[index].background && !inside.contains(id_of(steps[index].entry));
    (outside_log ? logs : result).push_back(std::move(steps[index]));
  }
  result.resize(start + collapse_into_plain_build(std::span(result).subspan(start)));
  if (hidden) result.push_back({Kind::kMove, directory});
  std::ranges::move(logs, std::back_inserter(result));
  return end;
}

// The first of the consecutive steps that empty the directory which steps[last] removes.
size_t start_of_removal(const std::vector<Step>& steps, size_t last) {
  std::set<FileId> inside{id_of(steps[last].entry)};
  size_t start = last;
  for (size_t index = last; index-- > 0;) {
    const Step& step = steps[index];
    const bool in_place = inside.contains(parent_of(step.entry));
    if (step.kind == Kind::kRemove && in_place) {
      inside.insert(id_of(step.entry));
      start = index;
    } else if (in_place || (!only_notes(step) && !step.background)) {
      break;
    }
  }
  return start;
}

}  // namespace

std::vector<Step> hide_partial_directories(std::vector<Step> steps) {
  // A directory may get one more step. A vector that grew would take twice the memory.
  const size_t most = steps.size() + std::ranges::count_if(steps, is_directory, &Step::entry);
  std::vector<Step> backwards;
  backwards.reserve(most);
  for (size_t end = steps.size(); end > 0;) {
    const size_t last = end - 1;
    const bool removes_directory = steps[last].kind == Kind::kRemove && is_directory(steps[last].entry);
    const size_t start = removes_directory ? start_of_removal(steps, last) : last;
    const size_t removal = backwards.size();
    while (end > start) backwards.push_back(std::move(steps[--end]));
    if (start < last) backwards.push_back({Kind::kHide, backwards[removal].entry});
  }
  std::ranges::reverse(backwards);
  steps = std::move(backwards);

  std::vector<Step> result;
  result.reserve(most);
  for (size_t index = 0; index < steps.size();) {
    if (steps[index].kind == Kind::kMake && is_directory(steps[index].entry)) {
      index = build_hidden(steps, index, result);
    } else {
      result.push_back(std::move(steps[index++]));
    }
  }
  return result;
}

}  // namespace cistern::fs
