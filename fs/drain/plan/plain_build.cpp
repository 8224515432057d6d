#include "fs/drain/plan/plain_build.hpp"

#include <unordered_map>

namespace cistern::fs {
namespace {

// The drain must be able to fill it.
bool is_open_directory(const Entry& entry) {
  return is_directory(entry) && (entry.mode() & S_IRWXU) == S_IRWXU;
}

// What a build has made so far, by the indices of the steps that say so.
class BuiltTree {
 public:
  struct File {
    size_t note = 0;
    std::optional<size_t> put;
  };

  explicit BuiltTree(std::span<const Step> steps) : steps_(steps) {
    directories[id_of(steps.front().entry)] = 0;
  }

  // Returns false, and notes nothing, for a step that is more than an addition.
  bool add(size_t index) {
    const Step& step = steps_[index];
    const FileId id = id_of(step.entry);
    const bool is_inside = directories.contains(parent_of(step.entry));
    if (only_notes(step)) {
      if (is_inside) files[id] = {index};
      return true;
    }
    if (step.kind == Step::Kind::kMake && is_inside && is_open_directory(step.entry)) {
      directories[id] = index;
      return true;
    }
    File* const file = is_plain_put(step) ? find(step) : nullptr;
    if (file == nullptr || file->put) return false;
    file->put = index;
    return true;
  }

  [[nodiscard]] bool is_plain_put(const Step& step) {
    const File* const file =
        step.kind == Step::Kind::kPut && !step.replaced && !step.appends ? find(step) : nullptr;
    return file != nullptr && dentry_of(steps_[file->note].entry) == dentry_of(step.entry);
  }

  File* find(const Step& step) {
    const auto found = files.find(id_of(step.entry));
    return found == files.end() || step.entry.linked() ? nullptr : &found->second;
  }

  std::unordered_map<FileId, size_t> directories;
  std::unordered_map<FileId, File> files;

 private:
  std::span<const Step> steps_;
};

class Collapser {
 public:
  explicit Collapser(std::span<Step> steps) : steps_(steps), tree_(steps), is_left_out_(steps.size()) {}

  size_t run() {
    size_t end = 1;
    while (end < steps_.size() && (tree_.add(end) || fold(end))) ++end;
    // A file may have moved into a directory that was made after it.
    std::vector<Step> directories;
    auto kept = steps_.begin();
    for (size_t index = 0; index < steps_.size(); ++index) {
      if (is_left_out_[index]) continue;
      if (index < end && is_directory(steps_[index].entry)) {
        directories.push_back(std::move(steps_[index]));
      } else {
        // The first step is a directory's, so this is never its own place.
        *kept++ = std::move(steps_[index]);
      }
    }
    const auto last = kept + std::ssize(directories);
    std::move_backward(steps_.begin(), kept, last);
    std::ranges::move(directories, steps_.begin());
    return last - steps_.begin();
  }

 private:
  using File = BuiltTree::File;

  // Changes earlier steps so that they have the effect of this one too, if it can.
  bool fold(size_t index) {
    const Step& step = steps_[index];
    File* const file = tree_.find(step);
    if (tree_.is_plain_put(step)) {
      is_left_out_[*std::exchange(file->put, index)] = true;
      return true;
    }
    if (file != nullptr && step.kind == Step::Kind::kRemove) leave_out(id_of(step.entry));
    const bool is_folded = step.kind == Step::Kind::kSetAttributes ? fold_attributes(step, file)
                           : step.kind == Step::Kind::kMove
                               ? file != nullptr && fold_move(step, *file)
                               : file != nullptr && step.kind == Step::Kind::kRemove;
    return is_left_out_[index] = is_folded;
  }

  bool fold_attributes(const Step& step, const File* file) {
    std::optional<size_t> earlier;
    if (file != nullptr && file->put && steps_[*file->put].entry.content_seq() == step.entry.content_seq())
      earlier = file->put;
    if (is_open_directory(step.entry) && tree_.directories.contains(id_of(step.entry)))
      earlier = tree_.directories.at(id_of(step.entry));
    if (!earlier) return false;
    Entry& entry = steps_[*earlier].entry;
    const DentryKey place = dentry_of(entry);
    move_to(entry = step.entry, place);
    return true;
  }

  bool fold_move(const Step& step, const File& file) {
    if (!tree_.directories.contains(parent_of(step.entry))) return false;
    if (step.replaced) {
      // Else the replaced file stands in for it.
      if (!file.put || !tree_.files.contains(*step.replaced)) return false;
      leave_out(*step.replaced);
    }
    move_to(steps_[file.note].entry, dentry_of(step.entry));
    if (file.put) move_to(steps_[*file.put].entry, dentry_of(step.entry));
    return true;
  }

  void leave_out(FileId id) {
    const File file = tree_.files.extract(id).mapped();
    is_left_out_[file.note] = true;
    if (file.put) is_left_out_[*file.put] = true;
  }

  std::span<Step> steps_;
  BuiltTree tree_;
  std::vector<bool> is_left_out_;
};

bool begins_plain_build(std::span<const Step> steps) {
  return !steps.empty() && steps.front().kind == Step::Kind::kMakeHidden &&
         is_open_directory(steps.front().entry);
}

}  // namespace

size_t length_of_plain_build(std::span<const Step> steps) {
  if (!begins_plain_build(steps)) return 0;
  BuiltTree tree(steps);
  size_t length = 1;
  while (length < steps.size() && tree.add(length)) ++length;
  return length;
}

size_t collapse_into_plain_build(std::span<Step> steps) {
  return begins_plain_build(steps) ? Collapser(steps).run() : steps.size();
}

}  // namespace cistern::fs
