#pragma once

#include "fs/drain/publish/content_steps.hpp"

namespace cistern::fs {

// Carries out all steps of a plain build at once, by making its scaffold the hidden directory. It goes by
// what the store has there, so it may be repeated after any failure.
class TreeBuilder {
 public:
  TreeBuilder(Loop& loop, PublishLog& log, BackingTree& tree, Scaffolds& scaffolds, Staging& staging,
              ContentSteps& content)
      : loop_(loop), log_(log), tree_(tree), scaffolds_(scaffolds), staging_(staging), content_(content) {}

  // Returns how many of the first `steps` it has done, and puts their rows into the log's outcome. None if
  // they must be taken one by one.
  Async<size_t> perform(std::span<const Step> steps);

 private:
  struct Folder {
    const Step* make = nullptr;
    std::set<std::string_view> names;
    std::vector<const Step*> puts;
  };
  struct Build {
    std::span<const Step> steps;
    ScaffoldPtr scaffold;
    std::vector<Folder> folders;
    // Of the journal, for the files that have their places.
    Batch rows;
  };

  static std::vector<Folder> folders_of(std::span<const Step> steps);
  Async<> build(Build& build);
  Async<> check_name_is_free(const Entry& top);
  Async<> tidy(const Build& build, const Folder& folder, std::vector<const Step*>& missing);
  Async<> place_file(Build& build, const Step& put, std::vector<const Step*>& missing);

  Async<> complete(Build& build, const Folder& folder);

  Loop& loop_;
  PublishLog& log_;
  BackingTree& tree_;
  Scaffolds& scaffolds_;
  Staging& staging_;
  ContentSteps& content_;
};

}  // namespace cistern::fs
